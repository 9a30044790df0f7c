"""The "runners" and "github" settings, which only the GitHub Actions service reads."""

import re
from typing import Annotated

import msgspec

from stepwatch.backends.names import parse_backend
from stepwatch.config.quantities import Seconds
from stepwatch.errors import UserError

MAX_JOBS = 256  # in one matrix, on GitHub
_PLAIN_NAME = r"[A-Za-z0-9][\w.-]{0,63}"


class Runner(msgspec.Struct, frozen=True):
    name: str
    labels: tuple[str, ...]
    backends: tuple[str, ...] = ()
    preset: str | None = None
    shards: Annotated[int, msgspec.Meta(ge=1, le=MAX_JOBS)] = 1
    install: str | None = None
    python: str | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(_PLAIN_NAME, self.name, re.ASCII) or self.name.endswith(".json"):
            raise ValueError(f'"name" names a folder: use letters, digits and -, not {self.name!r}')
        if not self.labels or not all(label.strip() for label in self.labels):
            raise ValueError('"labels" is the job\'s runs-on; write ["self-hosted", "gpu"]')
        try:
            msgspec.structs.force_setattr(
                self, "backends", tuple(map(parse_backend, self.backends))
            )
        except UserError as error:
            raise ValueError(str(error)) from None


class Service(msgspec.Struct, frozen=True):
    install: str | None = None
    accept_label: Annotated[str, msgspec.Meta(min_length=1, max_length=50)] = "accept-slowdown"
    deadline: Seconds = Seconds(20 * 60)
    history_budget: Seconds = Seconds(3600)
    pages: bool | str = True
    issues: bool = True

    def __post_init__(self) -> None:
        if "," in self.accept_label:
            raise ValueError('GitHub cannot search for an "accept_label" with a comma; drop it')
        if isinstance(self.pages, str):
            folder = self.pages.strip("/")
            if not re.fullmatch(rf"{_PLAIN_NAME}(/{_PLAIN_NAME})*", folder, re.ASCII):
                raise ValueError('"pages" is true, false, or a sub-folder such as "benchmarks"')
            msgspec.structs.force_setattr(self, "pages", folder)


def check_runners(runners: tuple[Runner, ...]) -> None:
    names = [runner.name.lower() for runner in runners]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'two "runners" are named {twice[0]!r}; each needs a history of its own')
    if sum(runner.shards for runner in runners) > MAX_JOBS:
        raise ValueError(f'GitHub runs at most {MAX_JOBS} jobs in a matrix; lower "shards"')
