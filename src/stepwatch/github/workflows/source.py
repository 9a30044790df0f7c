"""Where a runner gets stepwatch from. It is on no package index, so never from a bare name."""

import json
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from stepwatch.errors import UserError
from stepwatch.git import GitError, git

_EXAMPLE = "--source git+https://github.com/OWNER/stepwatch@COMMIT"
_SCP_STYLE = re.compile(r"[\w.-]+@([\w.-]+):(?!//)/?(.+)")


@dataclass(frozen=True)
class Source:
    requirement: str | None  # as pip takes it
    warnings: tuple[str, ...] = ()

    @property
    def is_from_git(self) -> bool:
        return (self.requirement or "").startswith("git+http")


def chosen_source(text: str | None, root: Path) -> Source:
    """With no `text`, runners install stepwatch from where this copy came from."""
    return own_source(root) if text is None else given_source(text, root)


def given_source(text: str, root: Path) -> Source:
    """`root` is the repository that the workflows are for."""
    text = re.sub(r"^stepwatch\s*@\s*", "", text.strip())
    if "${{" in text or not text.isprintable():
        raise UserError(f"--source {text!r} cannot go into a workflow. Write it as {_EXAMPLE}.")
    if re.match(r"[a-z+]+://", text):
        return _url(text)
    if not text or not Path(text).expanduser().exists():
        raise UserError(
            f"--source {text!r} is neither a URL nor a path. stepwatch is on no package index, so "
            f"a name would install someone else's code. Write {_EXAMPLE}, or name a wheel."
        )
    return _path(Path(text).expanduser().resolve(), root)


def own_source(root: Path) -> Source:
    """What the installer recorded about this copy."""
    records = (d.read_text("direct_url.json") for d in metadata.distributions(name="stepwatch"))
    if not (record := next(filter(None, records), None)):
        problem = "No workflows were written: this copy does not record where it came from."
        return Source(None, (f"{problem} Run `stepwatch init {_EXAMPLE}`.",))
    origin = json.loads(record)
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return _url(f"{vcs['vcs']}+{url}@{vcs['commit_id']}{folder}")
    if url.startswith("file:"):
        return _path(Path(url2pathname(urlsplit(url).path)).resolve(), root)
    digest = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    return _url(f"{url}#sha256={digest}" if digest else url)


def _unreachable(requirement: str, why: str) -> Source:
    warning = (
        f"The workflows install stepwatch from {requirement}, which a runner cannot reach: {why}. "
        f"Run `stepwatch init {_EXAMPLE}`, or commit a wheel and give its path."
    )
    return Source(requirement, (warning,))


def _url(url: str) -> Source:
    parts = urlsplit(url)
    if parts.scheme.endswith("ssh"):
        return _unreachable(url, "it would need an SSH key")
    if "@" in parts.netloc:
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return _unreachable(bare, "its credentials were left out, since the file is committed")
    if parts.scheme.endswith("file") or parts.hostname in ("localhost", "127.0.0.1", "::1"):
        return _unreachable(url, "it is on this machine only")
    if parts.scheme in ("http", "https") and parts.path.endswith(".git"):
        return _url(f"git+{url}")
    if parts.scheme.startswith("git") and not re.search(r"@[0-9a-f]{40,64}$", parts.path):
        warning = f"{url} names no commit, so runners may get different versions. Add @COMMIT."
        return Source(url, (warning,))
    return Source(url)


def _path(path: Path, root: Path) -> Source:
    if path == root:
        return Source(".")
    if path.is_relative_to(root) and not (path / ".git").exists():
        inside = f"./{path.relative_to(root).as_posix()}"
        ignored = _answer(root, "check-ignore", inside)
        return _unreachable(inside, "git ignores it") if ignored else Source(inside)
    commit = _answer(path, "rev-parse", "HEAD") if (path / ".git").exists() else ""
    if not commit:
        return _url(path.as_uri())
    remote = _answer(path, "remote", "get-url", "origin")
    if scp := _SCP_STYLE.fullmatch(remote):
        remote = f"https://{scp[1]}/{scp[2]}"
    if "://" not in remote:
        return _url(f"git+{path.as_uri()}@{commit}")
    source = _url(f"git+{remote}@{commit}")
    if not source.warnings and not _answer(path, "branch", "--remotes", "--contains", commit):
        return _unreachable(str(source.requirement), "that commit has not been pushed")
    return source


def _answer(folder: Path, *arguments: str) -> str:
    try:
        return git(folder, *arguments)
    except GitError:
        return ""
