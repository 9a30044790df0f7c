"""The mirror of a repository that the configuration gives by its URL."""

from pathlib import Path

from asv.plugins.git import Git
from filelock import FileLock

from stepwatch.environments.cleanup import remove_tree, repairable


def update_mirror(url: str, mirror: Path) -> None:
    """Clone or fetch. Another command may be using the mirror, so it is never replaced."""
    draft = mirror.with_suffix(".new")

    def repair() -> None:
        remove_tree(draft)
        for leftover in [*mirror.rglob("*.lock"), *mirror.glob("objects/*/tmp_*")]:
            leftover.unlink()

    mirror.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(mirror.with_suffix(".lock")), repairable(mirror.with_suffix(".busy"), repair):
        if mirror.exists():
            Git(url, str(mirror)).pull()
        else:
            Git(url, str(draft))  # clones
            draft.rename(mirror)
