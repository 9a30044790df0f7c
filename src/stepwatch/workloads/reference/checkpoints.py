"""Finding one step in a folder of checkpoints."""

import re
from pathlib import Path

from stepwatch.errors import UserError

_WEIGHT_FILES = (".pt", ".pth", ".safetensors")
_NUMBERED = re.compile(r"(?:(?:checkpoint|ckpt|global_step|step|iter|model)[-_]?)?(\d+)")


def find_checkpoint(path: Path, step: int | None) -> Path:
    """A weights file or a transformers folder: `path` itself, or a step in it (default: latest)."""
    if not path.exists():
        raise UserError(f"there is no checkpoint at {path}. Check the path.")
    if step is None and _holds_weights(path):
        return path
    steps = {
        int(match[1]): entry
        for entry in (sorted(path.iterdir()) if path.is_dir() else [])
        if (match := _NUMBERED.fullmatch(entry.stem)) and _holds_weights(entry)
    }
    if not steps:
        if _holds_weights(path):
            raise UserError(
                f"{path} is a single checkpoint, with no step {step}. Leave out --step."
            )
        raise UserError(
            f"{path} holds no checkpoint. Give a transformers folder, or one with entries such as "
            "checkpoint-500/ or step-500.pt."
        )
    if step is not None and step not in steps:
        known = ", ".join(map(str, sorted(steps)))
        raise UserError(f"{path} has no step {step}. Give --step one of {known}.")
    return steps[max(steps) if step is None else step]


def new_checkpoint(folder: Path, step: int, model: object) -> Path:
    """Where to save a step: a folder for a transformers model, and a file for ours."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"cannot make the folder {folder}: {error.strerror}. Give --save another."
        ) from None
    path = folder / f"step-{step}{'' if hasattr(model, 'save_pretrained') else '.pt'}"
    if path.exists():
        raise UserError(f"{path} exists already. Give --save another folder.")
    return path


def _holds_weights(path: Path) -> bool:
    if path.is_file():
        return path.suffix in _WEIGHT_FILES
    patterns = ("model*.safetensors", "pytorch_model*.bin")
    return (path / "config.json").is_file() and any(any(path.glob(p)) for p in patterns)
