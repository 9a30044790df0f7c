"""What the action that is already in a repository says about itself."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from stepwatch.github import names


@dataclass(frozen=True)
class WrittenAction:
    """A field is None where the action lacks it."""

    source: str | None
    config_file: str | None  # from the repository's root
    version: str | None


def written_action(root: Path, prefix: str = names.PLAIN_PREFIX) -> WrittenAction | None:
    path = root / names.action_file(prefix)
    if not path.is_file():
        return None
    text = path.read_text(encoding="utf-8", errors="replace")
    variables = ("SOURCE", "STEPWATCH_CONFIG", "STEPWATCH_WORKFLOWS")
    return WrittenAction(*(_value_of(name, text) for name in variables))


def _value_of(variable: str, action: str) -> str | None:
    """`init` quotes each value as JSON does, and a formatter may have changed the quotes."""
    if not (found := re.search(rf"^ +{variable}: +(\S.*?) *$", action, re.MULTILINE)):
        return None
    try:
        return str(json.loads(found[1]))
    except ValueError:
        return found[1].strip("'")
