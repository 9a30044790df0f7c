"""Whether the committed workflows are those that `stepwatch init` would write now."""

from collections.abc import Iterator

from stepwatch.config.project import Config
from stepwatch.doctor.checks import Check
from stepwatch.github import names
from stepwatch.github.workflows.render import repository_root, workflow_files
from stepwatch.github.workflows.source import Source, own_source
from stepwatch.github.workflows.written import written_action

_RENEW = "Run `stepwatch init --force`, and commit .github/."
_REPLACE = f'{_RENEW} First move any step of your own to "setup".'


def check_workflows(config: Config) -> Iterator[Check]:
    root = repository_root(config)
    if not (action := written_action(root, names.prefix_of(config.settings.github.name))):
        return
    if action.version != names.WORKFLOWS_VERSION:
        yield Check("fault", "They are outdated: this version of stepwatch refuses them.", _REPLACE)
        return
    if not action.source:
        yield Check("warning", "The action does not say where stepwatch comes from.", _RENEW)
        return
    source = Source(action.source)
    differing = [
        name.removeprefix(".github/")
        for name, text in workflow_files(config, source).files.items()
        if not (root / name).is_file()
        or (root / name).read_bytes().splitlines() != text.encode().splitlines()
    ]
    if differing:
        text = f"Out of date, or edited by hand: {', '.join(differing)}."
        yield Check("warning", text, _REPLACE)
    else:
        yield Check("fine", "They match the configuration and this version of stepwatch")
    own = own_source(root)
    if own.requirement and not own.warnings and own.requirement != source.requirement:
        text = f"They install {source.requirement}, but this copy is {own.requirement}."
        yield Check("warning", text, _RENEW)
