"""One line of a diagnosis."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["fine", "absent", "warning", "fault"]


@dataclass(frozen=True)
class Check:
    level: Level
    text: str
    fix: str = ""
