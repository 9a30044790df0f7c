"""The one thing that these tests need and no public name gives: the keys of the settings.

The records are found by their keys, so they may be moved and renamed.
"""

import msgspec

import stepwatch.asv_plugin
import stepwatch.cli.app


def _record_with(*keys):
    stepwatch.compare  # noqa: B018 - loads the code that reads a configuration
    (found,) = (
        kind
        for kind in _subclasses(msgspec.Struct)
        if kind.__module__.startswith("stepwatch.") and {*keys} <= {*kind.__struct_encode_fields__}
    )
    return found


def _subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *_subclasses(child))}


def asv_keys():
    return _record_with("benchmark_dir", "env_dir")


def settings():
    return _record_with("fail_on_inconclusive", "results_branch")
