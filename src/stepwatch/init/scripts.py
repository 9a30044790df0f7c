"""A repository's training scripts, with the one that its maintainers run first."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stepwatch.environments.scripts import entry_points

_TRAINS = re.compile(
    rb"(?i:opt(?!ion|s\b)\w*|scaler)\.(step|update)\("
    rb"|\btrainer\.(train|fit)\(|\bTrainer\(.*\)\.(train|fit)\("
)
_RUNS = re.compile(rb"(?m)^(if __name__ == .__main__.|for |while |\w*(main|train)\w*\(|trainer\.)")
_PROSE = re.compile(rb'(?s)""".*?"""|#[^\n]*')
_RELATIVE_IMPORT = re.compile(rb"(?m)^from \.")
_INSTRUCTIONS = ("README*", "readme*", "Makefile", "justfile", "*.sh")
_ASIDE = re.compile(r"examples?|tutorials?|extensions?|docs?|demos?|contrib|legacy|experimental")


@dataclass(frozen=True)
class TrainingScript:
    command: str
    file: PurePosixPath  # that holds its loop
    mentions: int  # in the repository's own instructions


def training_scripts(root: Path, sources: Mapping[PurePosixPath, bytes]) -> list[TrainingScript]:
    """The likeliest first."""
    files = (file for pattern in _INSTRUCTIONS for file in root.glob(pattern) if file.is_file())
    said = "\n".join(file.read_text(errors="replace") for file in files)
    loops = {file: text for file, text in sources.items() if _trains(file, text)}
    found = {script.file: script for script in _subcommands(root, loops, said)}
    for file, text in loops.items():
        if file not in found and _RUNS.search(text):
            module = ".".join(file.with_suffix("").parts)
            words = ["-m", module] if _RELATIVE_IMPORT.search(text) else [str(file)]
            mentions = _mentions(str(file), said) + _mentions(f"-m {module}", said)
            found[file] = TrainingScript(shlex.join(words), file, mentions)
    return sorted(found.values(), key=_rank)


def _rank(script: TrainingScript) -> tuple[object, ...]:
    file = script.file
    is_aside = any(map(_ASIDE.fullmatch, file.parts))
    by_name = ("train" not in file.stem, len(file.parts), len(file.name), file)
    return (-script.mentions, is_aside, *by_name)


def _trains(file: PurePosixPath, text: bytes) -> bool:
    """By its name alone where the loop lies in another module."""
    if file.stem in ("train", "pretrain", "finetune"):
        return True
    return bool(_TRAINS.search(text) and _TRAINS.search(_PROSE.sub(b"", text)))


def _subcommands(
    root: Path, loops: Mapping[PurePosixPath, bytes], said: str
) -> Iterator[TrainingScript]:
    """Such as `litgpt pretrain`, where the instructions show it and its package has that module."""
    for name, module, _ in entry_points(root):
        for file in loops:
            command = f"{name} {file.stem}"
            if module.partition(".")[0] in file.parts and (mentions := _mentions(command, said)):
                yield TrainingScript(command, file, mentions)


def _mentions(words: str, said: str) -> int:
    return len(re.findall(rf"(?<![^\s`])(?:\./)?{re.escape(words)}(?![\w.])", said))
