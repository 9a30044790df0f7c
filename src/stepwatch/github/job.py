"""The Actions job that we run in: its event, its outputs and its log."""

import base64
import contextlib
import json
import os
import secrets
import sys
import traceback
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import msgspec

from stepwatch.config.project import Config
from stepwatch.errors import UserError
from stepwatch.files import explained
from stepwatch.git import Repository, config_variables
from stepwatch.github import names
from stepwatch.github.api import Api
from stepwatch.github.models import Event
from stepwatch.process import with_variables

_SHORTEST_SECRET = 8  # a shorter one could be a part of any figure or name


def variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise UserError(
        f"{name} is not set. `stepwatch github` holds the steps of the workflows that "
        "`stepwatch init` writes; on your own machine use compare, run or find."
    )


class ActionsJob:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.root = Path(variable("GITHUB_WORKSPACE")).resolve()
        self.repository_name = variable("GITHUB_REPOSITORY")
        self.repository = Repository(self.root)
        self._annotations: list[str] = []

    @cached_property
    def event(self) -> Event:
        path = Path(variable("GITHUB_EVENT_PATH"))
        try:
            return msgspec.convert(json.loads(path.read_bytes()), Event)
        except ValueError as error:
            raise UserError(f"{path} is not an event as GitHub sends them: {error}") from None

    @cached_property
    def api(self) -> Api:
        return Api(variable("GITHUB_API_URL"), self.repository_name, variable("GITHUB_TOKEN"))

    @property
    def config_file(self) -> str:
        """Its path in the repository."""
        return self.config.path.relative_to(self.root).as_posix()

    @property
    def main_branch(self) -> str:
        """Its name on GitHub."""
        return self.repository.main_branch(self.config.asv.branches[0]).removeprefix("origin/")

    @property
    def run_id(self) -> int:
        return int(variable("GITHUB_RUN_ID"))

    @property
    def attempt(self) -> int:
        return int(os.environ.get("GITHUB_RUN_ATTEMPT") or 1)

    @property
    def kept_folder(self) -> Path:
        """It outlives the job, on a self-hosted runner. Forks have one of their own."""
        folder = Path(variable("RUNNER_TOOL_CACHE"), names.prefix(), self.repository_name)
        return folder / "forks" if os.environ.get("STEPWATCH_FORK") else folder

    def given(self, name: str) -> str:
        """An input of a manual dispatch."""
        return str((self.event.inputs or {}).get(name) or "").strip()

    def without_secrets(self, document: str) -> str:
        """Of JSON. GitHub masks secrets in the log, but not in an artifact or a comment."""
        for name in self.config.settings.github.secrets:
            if len(secret := os.environ.get(name, "")) >= _SHORTEST_SECRET:
                for escapes in (True, False):
                    written = json.dumps(secret, ensure_ascii=escapes)[1:-1]
                    document = document.replace(written, "***")
        return document

    def warn(self, message: str) -> None:
        print(f"warning: {message}", flush=True)
        self.annotate("warning", message)

    def annotate(self, level: str, message: str, **place: object) -> None:
        """It is written at the end of the step, when the runner obeys commands again."""
        fields = ({"title": "stepwatch"} | place).items()
        named = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in fields)
        self._annotations.append(f"::{level} {named}::{_escaped(message[:2000])}")

    def summarize(self, markdown: str) -> None:
        _append("GITHUB_STEP_SUMMARY", f"{markdown}\n")

    def set_output(self, name: str, line: str) -> None:
        _append("GITHUB_OUTPUT", f"{name}={line}\n")

    @contextlib.contextmanager
    def git_logged_in(self) -> Iterator[None]:
        """For this block alone: the checkout stores no credentials where benchmarks run."""
        login = base64.b64encode(f"x-access-token:{variable('GITHUB_TOKEN')}".encode()).decode()
        key = f"http.{variable('GITHUB_SERVER_URL')}/.extraheader"
        # The empty value drops a header that a checkout left, since git would send both.
        added = config_variables([(key, ""), (key, f"AUTHORIZATION: basic {login}")])
        with with_variables(added):
            yield

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """An error ends the block, and goes to the log, the annotations and the summary."""
        try:
            yield
        except (UserError, OSError) as error:
            self._fail(str(explained(error) if isinstance(error, OSError) else error))
        except Exception as error:
            traceback.print_exc()
            self._fail(repr(error))

    def _fail(self, message: str) -> None:
        from stepwatch.report.markdown import code  # loads scipy, which short steps do without

        print(f"error: {message}", flush=True)
        self.annotate("error", message)
        self.summarize(f"\n**stepwatch could not do its job:** {code(message[:2000])}")

    @contextlib.contextmanager
    def commands_stopped(self) -> Iterator[None]:
        """Until the block ends, the runner obeys nothing that we or our children print."""
        # The runner reads two streams in no fixed order, so a line could slip past the markers.
        sys.stderr.flush()
        os.dup2(1, 2)
        resume = secrets.token_hex(16)
        print(f"::stop-commands::{resume}", flush=True)
        try:
            yield
        finally:
            sys.stderr.flush()
            print(f"\n::{resume}::", flush=True)
            for annotation in self._annotations:
                print(annotation, flush=True)


def _escaped(text: str, more: str = "") -> str:
    for character in f"%\r\n{more}":
        text = text.replace(character, f"%{ord(character):02X}")
    return text.replace("##[", "## [")


def _append(name: str, text: str) -> None:
    if path := os.environ.get(name):
        with Path(path).open("a", encoding="utf-8") as stream:
            stream.write(text)
