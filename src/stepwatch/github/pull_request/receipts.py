"""Our replies to commands and labels. Each also holds, unseen, what later jobs need to know.

A pull request's code cannot write one, since its token may not comment.
"""

import base64
import contextlib
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import TypeVar

import msgspec

from stepwatch.errors import UserError
from stepwatch.github import names
from stepwatch.github.api import Api
from stepwatch.github.models import Comment
from stepwatch.github.pull_request.slowdown import Slowdown
from stepwatch.github.text import MOST_BODY_BYTES

_MARKER = re.compile(r"<!-- stepwatch receipt ([A-Za-z0-9+/=]+) -->")


class Receipt(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    user: str
    at: datetime  # of the command or the label
    comment_id: int | None = None  # of the command
    prefix: str = msgspec.field(default_factory=names.prefix)  # of the project that wrote it


class RunReceipt(Receipt, frozen=True, kw_only=True, tag="run"):
    run_id: int
    attempt: int  # the first that it applies to
    pattern: str
    runners: tuple[str, ...]
    earlier_run_id: int  # the run whose artifact holds what was measured before
    whole: tuple[str, ...]  # the parts of which that is the whole suite


class AcceptReceipt(Receipt, frozen=True, kw_only=True, tag="accept"):
    head: str
    diff: str | None  # see `files.diff_digest`
    slowdowns: Mapping[str, Mapping[str, Slowdown]]  # by runner and benchmark

    @property
    def benchmarks(self) -> set[str]:
        return {name for own in self.slowdowns.values() for name in own}


class RefusalReceipt(Receipt, frozen=True, kw_only=True, tag="refusal"):
    pass


R = TypeVar("R", bound=Receipt)
_ANY = RunReceipt | AcceptReceipt | RefusalReceipt


def read_receipts(api: Api, number: int, kind: type[R]) -> list[R]:
    """This project's, oldest first."""
    return [each for each in all_receipts(api, number, kind) if each.prefix == names.prefix()]


def all_receipts(api: Api, number: int, kind: type[R]) -> list[R]:
    """Every project's, oldest first. Deleting an `accept` command withdraws it."""
    comments = list(api.items(f"issues/{number}/comments", Comment))
    authors = {comment.id: comment.user.login for comment in comments if comment.user}
    found = []
    for comment in comments:
        if authors.get(comment.id) == names.BOT and (marked := _MARKER.match(comment.body)):
            with contextlib.suppress(ValueError, TypeError):
                fields = {"prefix": names.PLAIN_PREFIX} | json.loads(base64.b64decode(marked[1]))
                found.append(msgspec.convert(fields, _ANY))

    def is_withdrawn(receipt: Receipt) -> bool:
        is_command = isinstance(receipt, AcceptReceipt) and receipt.comment_id is not None
        return is_command and authors.get(receipt.comment_id or 0) != receipt.user

    return [each for each in found if isinstance(each, kind) and not is_withdrawn(each)]


def post_receipt(api: Api, number: int, receipt: Receipt, text: str) -> None:
    """Once, however often its job is run."""
    content = json.dumps(msgspec.to_builtins(receipt), separators=(",", ":"))
    hidden = base64.b64encode(content.encode()).decode()
    body = f"<!-- stepwatch receipt {hidden} -->\n{names.signed(text)}"
    if len(body.encode()) > MOST_BODY_BYTES:
        raise UserError("one comment cannot record that many benchmarks. Accept fewer at once.")

    def exists() -> bool:
        return receipt in read_receipts(api, number, type(receipt))

    if not exists():
        api.create(f"issues/{number}/comments", {"body": body}, exists)
