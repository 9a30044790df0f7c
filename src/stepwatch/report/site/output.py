"""Replacing the site's folder so that a failure leaves the previous site whole."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepwatch.errors import UserError

MARKER = ".stepwatch-site"


def check_output(out_dir: Path, results_dir: Path) -> None:
    """Refuse a folder that is not ours to replace."""
    out_dir, results_dir = out_dir.resolve(), results_dir.resolve()
    if out_dir.is_relative_to(results_dir) or results_dir.is_relative_to(out_dir):
        raise UserError(
            f"the site's folder {out_dir} overlaps the results in {results_dir}. Choose another "
            "with --out."
        )
    if out_dir.exists() and not out_dir.is_dir():
        raise UserError(f"{out_dir} is a file. Choose a folder with --out.")
    if out_dir.is_dir() and any(out_dir.iterdir()) and not (out_dir / MARKER).is_file():
        raise UserError(
            f"{out_dir} holds files that stepwatch did not publish, so it was left as it is. "
            "Choose another folder with --out, or delete that one yourself."
        )


@contextmanager
def replacing(out_dir: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out_dir` if the block succeeds.

    What someone added at the top of the old site, such as CNAME or .git, moves to the new one.
    """
    out_dir = out_dir.resolve()
    draft = out_dir.with_name(f".{out_dir.name}-{uuid.uuid4().hex[:8]}.new")
    old = draft.with_suffix(".old")
    try:
        draft.mkdir(parents=True)
        yield draft
        (draft / MARKER).write_text(json.dumps({"format": 1}))
        try:
            if out_dir.exists():
                out_dir.rename(old)
            draft.rename(out_dir)
        finally:
            if old.exists() and not out_dir.exists():
                old.rename(out_dir)
        if old.exists():
            for entry in list(old.iterdir()):
                if not (out_dir / entry.name).exists():
                    entry.rename(out_dir / entry.name)
            shutil.rmtree(old)
    except OSError as error:
        raise UserError(
            f"cannot write the site to {out_dir}: {error.strerror}. Check the path, its "
            "permissions and the free space."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
