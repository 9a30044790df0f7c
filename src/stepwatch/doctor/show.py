"""A diagnosis in the terminal."""

import textwrap
from collections.abc import Mapping, Sequence

from rich.text import Text

from stepwatch.doctor.checks import Check, Level
from stepwatch.report.plain_text import printable
from stepwatch.report.terminal import make_console
from stepwatch.text import count

Sections = Mapping[str, Sequence[Check]]

_MARKS = {
    "fine": ("✓", "green"),
    "absent": ("–", "dim"),
    "warning": ("!", "yellow"),
    "fault": ("✗", "bold red"),
}


def number_of(level: Level, sections: Sections) -> int:
    return sum(check.level == level for checks in sections.values() for check in checks)


def print_diagnosis(sections: Sections) -> None:
    console = make_console()
    for title, checks in sections.items():
        console.print(title, style="bold")
        for check in checks:
            text = textwrap.indent(printable(check.text), "    ").lstrip()
            console.print(Text.assemble("  ", _MARKS[check.level], " ", text))
            if check.fix:
                console.print(f"    Fix: {printable(check.fix)}", style="dim")
    faults, warnings = number_of("fault", sections), number_of("warning", sections)
    console.print(f"\n{count(faults, 'fault')}, {count(warnings, 'warning')}", style="bold")
