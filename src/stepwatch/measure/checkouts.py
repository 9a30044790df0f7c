"""Our own clones of the project: a slot's checkout, and the mirror of a repository at a URL."""

import shutil
from pathlib import Path

from asv.plugins.git import Git
from filelock import FileLock

from stepwatch.git import GitError, Repository, git
from stepwatch.measure.leftovers import remove_tree, repairable


def check_out(repository: Repository, commit: str, path: Path) -> None:
    """Make `path` hold the commit's files and no others."""
    if repository.is_shallow():
        _borrow_objects(repository, path)
    if not _switch(commit, path):
        Git(str(repository.path), str(path)).checkout(str(path), commit)
    (path / ".git/logs/HEAD").unlink(missing_ok=True)  # it would grow with every commit


def _switch(commit: str, path: Path) -> bool:
    """The usual case, without the two submodule scripts that take most of asv's time."""
    modules = path / ".gitmodules"
    if not (path / ".git").is_dir() or modules.exists():
        return False
    # Named outright, or git would go from a damaged clone to the user's own repository above it.
    here = ("--git-dir=.git", "--work-tree=.")
    try:
        git(path, *here, "checkout", "--quiet", "--force", commit)
        git(path, *here, "clean", "--quiet", "-fdx")
    except GitError:
        return False
    return not modules.exists()


def _borrow_objects(repository: Repository, path: Path) -> None:
    """`git clone --shared` copies only the branches of a shallow repository."""
    source = Path(repository.run("rev-parse", "--path-format=absolute", "--git-common-dir"))
    path.mkdir(parents=True, exist_ok=True)
    git(path, "init", "--quiet")
    (path / ".git/objects/info/alternates").write_text(f"{source / 'objects'}\n")
    shutil.copy(source / "shallow", path / ".git/shallow")


def update_mirror(url: str, mirror: Path) -> None:
    """Another command may be measuring from the mirror, so it is repaired and never replaced."""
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
