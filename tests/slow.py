"""A plugin that gives the `slow` marker by rule, so that new tests sort themselves.

A test is slow if it runs a whole command, a new Python or a browser: itself, in a fixture, or in a
function of tests/ that those call. Mark a long computation `slow` by hand. `quick` lifts the rule.
"""

import functools
import inspect
import re

import pytest

_SLOW = re.compile(
    r"\.(stepwatch|compare|find|asv|measure|_with_json)\(|\bproject\.step\("
    r"|\brun_(module|comparison|calibration)\(|sys\.executable|playwright"
)


@functools.cache
def _read(function):
    """Whether its own source is slow, and the functions of tests/ that it names."""
    source = inspect.getsource(function)
    named = map(function.__globals__.get, set(re.findall(r"\w+", source)))
    return bool(_SLOW.search(source)), _ours(named)


def _ours(values):
    functions = (inspect.unwrap(value) for value in values if inspect.isfunction(value))
    return {each for each in functions if each.__module__.partition(".")[0] == "tests"}


def is_slow(*functions):
    seen, waiting = set(), _ours(functions)
    while waiting:
        seen.add(function := waiting.pop())
        slow, called = _read(function)
        if slow:
            return True
        waiting |= called - seen
    return False


@pytest.hookimpl(tryfirst=True)  # before -m looks at the markers
def pytest_collection_modifyitems(config, items):
    for item in items if config.option.markexpr else ():  # reading every test takes seconds
        fixtures = (each[-1].func for each in item._fixtureinfo.name2fixturedefs.values())
        if not item.get_closest_marker("quick") and is_slow(item.function, *fixtures):
            item.add_marker("slow")
