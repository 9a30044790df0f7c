"""Faults in a configuration that loads."""

import difflib
from collections.abc import Iterator

from asv.config import Config as AsvConfig

from stepwatch.config.project import PLUGIN, Config, repeated_key
from stepwatch.config.settings import Settings
from stepwatch.doctor.checks import Check
from stepwatch.environments.asv_env import open_repository
from stepwatch.errors import UserError
from stepwatch.init.plan import unignored_folders

_KNOWN_KEYS = {*vars(AsvConfig()), "version", "build_cache_size", "wheel_cache_size", "stepwatch"}


def check_configuration(config: Config) -> Iterator[Check]:
    yield Check("fine", str(config.path))
    yield from _for_stock_asv(config)
    yield from _ignored_keys(config)
    yield from _against_the_repository(config)


def _for_stock_asv(config: Config) -> Iterator[Check]:
    if config.asv.environment_type == "overlay" and PLUGIN not in config.asv.plugins:
        yield Check(
            "warning",
            "Stock asv will not find the overlay environment.",
            f'Add "{PLUGIN}", with its leading dot, to "plugins".',
        )


def _ignored_keys(config: Config) -> Iterator[Check]:
    if (twice := repeated_key(config.path.read_text("utf-8-sig"))) is not None:
        text = f'Duplicate key "{twice}": only the last one counts.'
        yield Check("warning", text, "Delete the others.")
    for key in config.document:
        if key in _KNOWN_KEYS:
            continue
        if key in Settings.__struct_fields__:
            yield Check("warning", f'"{key}" has no effect there.', 'Move it into "stepwatch".')
        elif close := difflib.get_close_matches(key.lower(), _KNOWN_KEYS, n=1, cutoff=0.85):
            yield Check("warning", f'asv has no key "{key}".', f'Did you mean "{close[0]}"?')


def _against_the_repository(config: Config) -> Iterator[Check]:
    repository = open_repository(config)
    repository.resolve("HEAD")
    try:
        yield Check("fine", f"The main branch is {repository.main_branch(config.asv.branches[0])}")
    except UserError as error:
        yield Check("fault", str(error))
    if repository.is_shallow():
        text = "This is a shallow clone, so older commits cannot be measured."
        yield Check("warning", text, "Run `git fetch --unshallow`.")
    if (remote := repository.chosen_remote) and remote not in repository.remotes():
        text = f'"remote" is {remote!r}, which this clone lacks, so `run --sync` will stop.'
        yield Check("warning", text, "Add it with `git remote add`, or name another.")
    for key in ("start", "anchor"):
        if isinstance(ref := getattr(config.settings, key), str) and not repository.find(ref):
            text = f'"{key}" is {ref!r}, which names no commit here, so `stepwatch run` will stop.'
            yield Check("fault", text, "Fetch that commit, or name another.")
    if not repository.is_bare():
        folders = unignored_folders(config, repository)
        if names := ", ".join(str(path.relative_to(repository.path)) for path in folders):
            yield Check("warning", f"git does not ignore {names}.", "Run `stepwatch init`.")
