"""Opening, updating and closing our issues."""

from collections.abc import Callable, Iterator
from functools import cached_property

from stepwatch.github.job import ActionsJob
from stepwatch.github.models import AuthoredCommit, Comment, Issue
from stepwatch.github.names import BOT, prefix, signed
from stepwatch.report.markdown import code

_CLOSING = "<!-- stepwatch closed -->"
_MOST_OPENED = 10  # in one job


class Tracker:
    def __init__(self, job: ActionsJob) -> None:
        self._job, self._api, self._opened = job, job.api, 0

    @cached_property
    def issues(self) -> list[Issue]:
        """Closed ones too: an issue that someone closed is not opened again."""
        return list(self._listed())

    def open(self, title: str, body: str, is_it: Callable[[Issue], object]) -> None:
        if self._opened == _MOST_OPENED:
            return
        self._opened += 1
        # A title knows no code spans that would keep a name from mentioning someone.
        title = title.replace("@", "\N{FULLWIDTH COMMERCIAL AT}")
        title = title.replace("#", "\N{FULLWIDTH NUMBER SIGN}")
        label = self._job.config.settings.github.issue_label
        content = {"title": signed(title), "body": body, "labels": [label]}
        self._api.create("issues", content, lambda: any(map(is_it, self._listed())))
        self._job.summarize(f"Opened an issue: {code(title)}")

    def update(self, issue: Issue, body: str) -> None:
        if body != issue.body:
            self._api.change("PATCH", f"issues/{issue.number}", {"body": body})

    def close(self, issue: Issue, text: str, *, is_fixed: bool) -> None:
        path = f"issues/{issue.number}/comments"

        def said() -> bool:
            ours = (c for c in self._api.items(path, Comment) if c.user and c.user.login == BOT)
            return any(comment.body.startswith(_CLOSING) for comment in ours)

        if not said():
            self._api.create(path, {"body": f"{_CLOSING}\n{text}"}, said)
        state = {"state": "closed", "state_reason": "completed" if is_fixed else "not_planned"}
        self._api.change("PATCH", f"issues/{issue.number}", state)
        self._job.summarize(f"Closed #{issue.number}. {text}")

    def mentions(self, culprit: str | None = None) -> str:
        """A sentence with a space before it, or nothing."""
        service = self._job.config.settings.github
        people = [name.removeprefix("@") for name in service.mention]
        if culprit and service.mention_author:
            commit = self._api.find(f"commits/{culprit}", AuthoredCommit)
            login = str(((commit and commit.author) or {}).get("login") or "")
            people += [login] if login and not login.endswith("[bot]") else []
        return f" For {', '.join(f'@{name}' for name in dict.fromkeys(people))}." if people else ""

    def _listed(self) -> Iterator[Issue]:
        listed = self._api.items("issues", Issue, state="all", creator=BOT)
        own = (issue for issue in listed if (issue.body or "").startswith(f"<!-- {prefix()} "))
        return (issue for issue in own if not issue.pull_request)
