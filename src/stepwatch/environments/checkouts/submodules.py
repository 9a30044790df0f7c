"""Finding a repository that has a submodule's commit: the user's own copy, or else a fetch."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.git import NO_PROMPT, GitError, Repository, config_variables, init_like

_WAYS_IN = r"^(url|http|credential|protocol)\.|^core\.sshcommand$"


class Submodules:
    def __init__(self, project: Repository, fetched: Path) -> None:
        """What the user's copies lack is fetched to `fetched`, with the project's credentials."""
        self._project = project
        self._fetched = fetched

    def find(
        self, parent: Repository, checkout: Path, folder: str, commit: str
    ) -> Repository | Gap | None:
        """A repository that has the commit. None where git would leave the folder empty too."""
        name, declared = _declaration(parent, checkout, folder)
        copies = list(_copies(parent, folder, name))
        if found := next((copy for copy in copies if copy.has(commit)), None):
            return found
        own = {key: parent.setting(f"submodule.{name}.{key}") for key in ("url", "update")}
        # The user's own choices first: they may have swapped ssh for https, or use a mirror.
        urls = list(filter(None, [own["url"], *map(_remote_url, copies), declared.get("url")]))
        if name is None or not urls or (own["update"] or declared["update"]) == "none":
            return None
        for url in dict.fromkeys(_absolute(url, parent) for url in urls):
            clone = self._clone_for(url)
            try:
                return self._fetch(clone, commit)
            except GitError as error:
                why = error.cause
        if not copies and (parent.path / folder).is_dir():
            command = parent.command("submodule", "update", "--init", "--recursive", "--", folder)
        else:
            command = (copies or [clone])[0].command("fetch", "origin", commit)
        remedy = f"Its commit {commit[:8]} could not be fetched ({why}). Get it with"
        return Gap("submodule", (folder,), remedy, tuple(command))

    def _clone_for(self, url: str) -> Repository:
        clone = Repository(self._fetched / hashlib.sha256(os.fsencode(url)).hexdigest()[:16])
        if not clone.path.exists():
            init_like(self._project, clone.path, "--bare")
            clone.run("config", "--", "remote.origin.url", url)
        return clone

    def _fetch(self, clone: Repository, commit: str) -> Repository:
        settings = {"protocol.file.allow": "always", "gc.auto": "0", "maintenance.auto": "false"}
        settings |= self._project.settings(_WAYS_IN, "--local")
        # The URL is the commit's, so it gets only the protocols that git allows a submodule.
        variables = config_variables(settings.items()) | NO_PROMPT | {"GIT_PROTOCOL_FROM_USER": "0"}
        # By its hash last: it may belong to a pull request, but not every server allows that.
        for refspec in ("+refs/heads/*:refs/heads/*", f"{commit}:refs/kept/{commit}"):
            if not clone.has(commit):
                clone.run("fetch", "--quiet", "origin", refspec, variables=variables)
        return clone


def _declaration(
    parent: Repository, checkout: Path, folder: str
) -> tuple[str | None, dict[str, str]]:
    """The submodule's name and keys, as the commit's .gitmodules has them."""
    listed = parent.settings(r"^submodule\.", "--file", str(checkout / ".gitmodules"))
    for key, value in listed.items():
        section, _, field = key.rpartition(".")
        if field == "path" and value.rstrip("/") == folder:
            keys = {each: listed.get(f"{section}.{each}", "") for each in ("url", "update")}
            return section.removeprefix("submodule."), keys
    return None, {}


def _copies(parent: Repository, folder: str, name: str | None) -> Iterator[Repository]:
    if (parent.path / folder / ".git").exists():
        yield Repository(parent.path / folder)
    if name is not None:  # it may have been moved or removed, or belong to another worktree
        homes = (Path(parent.run("rev-parse", "--absolute-git-dir")), parent.common_dir())
        for home in dict.fromkeys(homes):
            if (home / "modules" / name / "objects").is_dir():
                # Its own work tree may be gone, and git would then refuse every command.
                yield Repository(home / "modules" / name, options=("--git-dir=.", "--work-tree=."))


def _remote_url(repository: Repository) -> str | None:
    with contextlib.suppress(GitError):
        return repository.setting(f"remote.{repository.remote()}.url")
    return None


def _absolute(url: str, parent: Repository) -> str:
    """Resolve a URL as git does: from the parent's remote, or from its folder where it has none."""
    if url.startswith(("./", "../")):
        base = (_remote_url(parent) or str(parent.path)).rstrip("/")
        base = base if ":" in base else os.path.normpath(parent.path / base)
        while url.startswith(("./", "../")):
            step, _, url = url.partition("/")
            if step == "..":  # host:project has no slash to go back to
                base = re.sub(r"(/|(?<=:))[^/:]*$", "", base, count=1)
        return base + url if base.endswith(":") else f"{base}/{url}"
    return url if ":" in url else str(parent.path / Path(url).expanduser())
