"""The "runners" and "github" settings, which only the GitHub Actions service reads."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import msgspec

from stepwatch.backends.names import parse_backend
from stepwatch.config.quantities import Seconds
from stepwatch.errors import UserError

MAX_JOBS = 256  # in one matrix, on GitHub
RUNNER_LABEL_PREFIX = "stepwatch:"
_PLAIN_NAME = r"[A-Za-z0-9][\w.-]{0,63}"
_HOSTED_LABEL = r"(ubuntu|macos|windows)-(latest|slim|\d[\d.]*)(-(arm|intel|x?large))?"

Trigger = Literal["pull_request", "label", "merge_queue", "push", "nightly"]
LabelName = Annotated[str, msgspec.Meta(min_length=1, max_length=50)]
# A shell command, or a step as a workflow file has it.
WorkflowStep = str | dict[str, Any]


class Container(msgspec.Struct, frozen=True, omit_defaults=True):
    image: Annotated[str, msgspec.Meta(min_length=1)]
    options: str = ""
    volumes: tuple[str, ...] = ()


class DataLink(msgspec.Struct, frozen=True):
    """`path` in the checkout leads to `source` on the runner."""

    path: str
    source: str

    def __post_init__(self) -> None:
        path = PurePosixPath(self.path)
        if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
            raise ValueError(f'"path" lies inside the repository, unlike {self.path!r}')
        if not self.source.startswith(("/", "~")):
            raise ValueError(f'"source" is a full path on the runner, unlike {self.source!r}')


class Runner(msgspec.Struct, frozen=True):
    name: str
    labels: tuple[str, ...]
    backends: tuple[str, ...] = ()
    preset: str | None = None
    shards: Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)] = 1
    install: str | None = None
    python: str | None = None
    optional: bool = False
    when: tuple[Trigger, ...] = ("pull_request", "merge_queue", "push", "nightly")
    group: str | None = None
    container: Container | None = None
    data: tuple[DataLink, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(_PLAIN_NAME, self.name, re.ASCII) or self.name.endswith(".json"):
            raise ValueError(f'"name" names a folder: use letters, digits and -, not {self.name!r}')
        if not self.labels or not all(label.strip() for label in self.labels):
            raise ValueError('"labels" is the job\'s runs-on; write ["self-hosted", "gpu"]')
        if "label" in self.when and len(self.opt_in_label) > 50:
            raise ValueError(f"GitHub allows no label as long as {self.opt_in_label}; shorten it")
        try:
            msgspec.structs.force_setattr(
                self, "backends", tuple(map(parse_backend, self.backends))
            )
        except UserError as error:
            raise ValueError(str(error)) from None

    @property
    def opt_in_label(self) -> str:
        return RUNNER_LABEL_PREFIX + self.name

    @property
    def is_hosted(self) -> bool:
        """Whether it is one of GitHub's standard runners, which are never offline."""
        return not self.group and all(re.fullmatch(_HOSTED_LABEL, each) for each in self.labels)


class Service(msgspec.Struct, frozen=True):
    name: str | None = None
    install: str | None = None
    accept_label: LabelName = "accept-slowdown"
    deadline: Seconds = Seconds(20 * 60)
    history_budget: Seconds = Seconds(3600)
    pages: bool | str = True
    public_site: bool = False
    issues: bool = True
    paths: tuple[str, ...] = ()
    paths_ignore: tuple[str, ...] = ()
    skip_drafts: bool = False
    quiet: bool = False
    issue_label: LabelName = "stepwatch"
    mention: tuple[str, ...] = ()
    mention_author: bool = False
    secrets: tuple[str, ...] = ()
    git_secret: str | None = None
    setup: tuple[WorkflowStep, ...] = ()
    after: tuple[WorkflowStep, ...] = ()
    lfs: bool = False
    submodules: bool = False
    hosted_python: str = "3.12"
    cache: tuple[Literal["pip", "huggingface"], ...] = ("pip",)

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", self.name):
            raise ValueError('"name" goes into file names: use up to 50 of a-z, 0-9, - and _')
        if "," in self.accept_label:
            raise ValueError('GitHub cannot search for an "accept_label" with a comma; drop it')
        if isinstance(self.pages, str):
            folder = self.pages.strip("/")
            if not re.fullmatch(rf"{_PLAIN_NAME}(/{_PLAIN_NAME})*", folder, re.ASCII):
                raise ValueError('"pages" is true, false, or a sub-folder such as "benchmarks"')
            msgspec.structs.force_setattr(self, "pages", folder)
        for pattern in (*self.paths, *self.paths_ignore):
            if not pattern or pattern.startswith(("!", "/", "./")):
                raise ValueError(
                    f'write a path filter from the repository\'s root, as "docs/**", not '
                    f'{pattern!r}; exceptions go under "paths_ignore"'
                )
        for name in self.mention:
            if not re.fullmatch(rf"@?{_PLAIN_NAME}(/{_PLAIN_NAME})?", name, re.ASCII):
                raise ValueError(f'"mention" takes "@user" or "@org/team", not {name!r}')
        for name in (*self.secrets, *filter(None, [self.git_secret])):
            if not re.fullmatch(r"(?!GITHUB_)[A-Z_][A-Z0-9_]*", name):
                raise ValueError(
                    "give the name of a repository secret, such as HF_TOKEN, and never its value; "
                    "the name is in capitals and cannot start with GITHUB_"
                )
        for step in (*self.setup, *self.after):
            if not step or (isinstance(step, dict) and ("run" in step) == ("uses" in step)):
                raise ValueError('a step is a shell command, or has either "run" or "uses"')
        version = re.fullmatch(r"3\.(\d+)(\.\d+)?", self.hosted_python, re.ASCII)
        if not version or int(version[1]) < 11:
            raise ValueError('"hosted_python" is a version from "3.11" on')


def check_runners(runners: tuple[Runner, ...]) -> None:
    names = [runner.name.lower() for runner in runners]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'two "runners" are named {twice[0]!r}; each needs a history of its own')
    if sum(runner.shards for runner in runners) > MAX_JOBS:
        raise ValueError(f'GitHub runs at most {MAX_JOBS} jobs in a matrix; lower "shards"')
