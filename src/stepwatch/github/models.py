"""The fields that we read from GitHub's answers and events."""

import re
from datetime import datetime

from msgspec import Struct


class User(Struct, frozen=True):
    login: str


class Label(Struct, frozen=True):
    name: str


class Repo(Struct, frozen=True):
    full_name: str


class RepoSettings(Struct, frozen=True):
    private: bool
    visibility: str | None = None  # public, internal or private

    @property
    def is_public(self) -> bool:
        return not self.private and self.visibility in ("public", None)


class Branch(Struct, frozen=True):
    ref: str
    sha: str
    repo: Repo | None = None  # a fork may have been deleted


class PullRequest(Struct, frozen=True):
    number: int
    head: Branch
    base: Branch
    labels: tuple[Label, ...]
    merge_commit_sha: str | None = None
    commits: int = 1  # not in listings
    state: str = "open"
    draft: bool = False

    def has_label(self, name: str) -> bool:
        return any(label.name.lower() == name.lower() for label in self.labels)

    def is_from(self, repository: str) -> bool:
        return self.head.repo is not None and self.head.repo.full_name == repository


class ChangedFile(Struct, frozen=True):
    filename: str
    previous_filename: str = ""
    sha: str | None = None
    patch: str | None = None  # not for a binary or a very large file


class CommitRange(Struct, frozen=True):
    files: tuple[ChangedFile, ...] = ()


class AuthoredCommit(Struct, frozen=True):
    author: dict[str, object] | None = None  # empty where no account has the commit's address


class GitObject(Struct, frozen=True):
    sha: str


class GitRef(Struct, frozen=True):
    object: GitObject


class FileContent(Struct, frozen=True):
    content: str  # in base 64


class Comment(Struct, frozen=True):
    id: int
    user: User | None
    body: str = ""
    created_at: datetime | None = None


class Issue(Struct, frozen=True):
    number: int
    state: str
    body: str | None = None
    pull_request: dict[str, object] | None = None


class IssueEvent(Struct, frozen=True):
    event: str
    created_at: datetime
    actor: User | None = None
    label: Label | None = None


class Permission(Struct, frozen=True):
    permission: str


class CheckOutput(Struct, frozen=True):
    annotations_count: int = 0


class CheckRun(Struct, frozen=True):
    id: int
    status: str
    external_id: str | None
    output: CheckOutput = CheckOutput()


class CommitStatus(Struct, frozen=True):
    context: str
    state: str


class WorkflowRun(Struct, frozen=True):
    id: int
    status: str | None
    head_sha: str
    head_branch: str | None
    html_url: str
    created_at: datetime
    run_started_at: datetime | None = None  # of the latest attempt
    head_repository: Repo | None = None
    run_attempt: int = 1
    conclusion: str | None = None
    event: str = ""
    path: str = ""
    display_title: str = ""

    def is_against(self, branch: str) -> bool:
        """A run lists no base, so our workflows put it in the title. `[edit]` measures nothing."""
        marked = re.match(r"\[(edit|into \S+)\] ", self.display_title)
        return not marked or marked[1] == f"into {branch}"

    def is_of(self, workflow: str) -> bool:
        return self.path.partition("@")[0] == f".github/workflows/{workflow}"


class WorkflowJob(Struct, frozen=True):
    name: str
    status: str
    conclusion: str | None
    completed_at: datetime | None
    runner_name: str | None = None  # empty until a runner takes it
    runner_group_name: str | None = None
    labels: tuple[str, ...] = ()


class ArtifactOrigin(Struct, frozen=True):
    id: int  # of the run


class Artifact(Struct, frozen=True):
    id: int
    name: str
    size_in_bytes: int
    expired: bool
    created_at: datetime | None
    workflow_run: ArtifactOrigin | None = None


class PagesDeployment(Struct, frozen=True):
    id: int | str = ""
    status: str = ""


class PagesSource(Struct, frozen=True):
    branch: str
    path: str


class Pages(Struct, frozen=True):
    html_url: str = ""
    build_type: str | None = None
    source: PagesSource | None = None
    public: bool | None = None  # false where only the repository's readers may see the site

    @property
    def served_branch(self) -> PagesSource | None:
        """A site that a workflow deploys has a `source` too, which means nothing."""
        return None if self.build_type == "workflow" else self.source


class MergeGroup(Struct, frozen=True):
    head_sha: str
    head_ref: str
    base_sha: str


class Event(Struct, frozen=True):
    action: str = ""
    issue: Issue | None = None
    comment: Comment | None = None
    pull_request: PullRequest | None = None
    merge_group: MergeGroup | None = None
    workflow_run: WorkflowRun | None = None
    before: str | None = None
    after: str | None = None
    inputs: dict[str, object] | None = None
