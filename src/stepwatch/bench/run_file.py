"""A run of `stepwatch bench`, as `--json` stores it."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec

from stepwatch.errors import UserError

FORMAT = 1


class BenchRun(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    workload: str
    label: str | None = None
    rows: list[dict[str, Any]]

    def to_json(self) -> str:
        return json.dumps(msgspec.structs.asdict(self), indent=2, allow_nan=False)


class _Row(msgspec.Struct):
    """What showing a row relies on."""

    backend: str
    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    unknown: dict[str, str] = {}
    caveats: list[str] = []


class _Checked(msgspec.Struct):
    format: int
    workload: Literal["train", "parity", "generate", "guard", "simulate"]
    rows: list[_Row]


def read_run(path: Path) -> BenchRun:
    """A run with no label is called after its file."""
    try:
        stored = json.loads(path.read_bytes())
        if isinstance(stored, dict) and stored.get("format", FORMAT) != FORMAT:
            raise UserError(
                f"{path} has format {stored['format']!r}. Upgrade stepwatch to read it."
            )
        msgspec.convert(stored, _Checked)
        run = msgspec.convert(stored, BenchRun)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path} is not a bench run ({error}). Give a file written by `stepwatch bench --json`."
        ) from None
    return msgspec.structs.replace(run, label=run.label or path.name)
