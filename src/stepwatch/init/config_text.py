"""Writing `asv.conf.json`, and adding to one without disturbing its comments."""

import json
import os
import re
from collections.abc import Mapping

from stepwatch.config.project import PLUGIN, tokens


def new_config(
    project: str, branch: str, suite: str, settings: Mapping[str, object], subdir: str = "."
) -> str:
    """For the project's own folder, which is `subdir` in the repository."""
    keys = {
        "version": 1,
        "project": project,
        "repo": os.path.relpath(".", subdir),
        **({"repo_subdir": subdir} if subdir != "." else {}),
        "branches": [branch],
        "plugins": [PLUGIN],
        "environment_type": "overlay",
        "matrix": {"env_nobuild": {"OMP_NUM_THREADS": ["1"]}},
        "benchmark_dir": suite,
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
        "html_dir": ".asv/html",
    }
    lines = "".join(f'  "{key}": {json.dumps(v, ensure_ascii=False)},\n' for key, v in keys.items())
    return f"{{\n{lines}{_section(settings, '  ')}\n}}\n"


def with_settings(text: str, settings: Mapping[str, object]) -> str:
    """`text` with a "stepwatch" key at its end. Every character that it had is kept."""
    *_, last, closing = tokens(text)
    indent = found[1] if (found := re.search(r'^([ \t]+)["\w]', text, re.MULTILINE)) else "  "
    comma = "" if last[0] in "{," else ","
    between = text[last.end() : closing.start()]
    comments = between.rstrip()
    section = f"\n{_section(settings, indent)}"
    if "\r\n" in text:
        section = section.replace("\n", "\r\n")
    rest = text[last.end() + len(comments) :]
    return f"{text[: last.end()]}{comma}{comments}{section}{rest}"


def _section(settings: Mapping[str, object], indent: str) -> str:
    body = json.dumps(settings, indent=indent).replace("\n", f"\n{indent}")
    return f'{indent}"stepwatch": {body}'
