"""The stand-in's GitHub Pages."""

from tests.github.stand_in.server import Refused, Reply, Server, route

_IDENTITY = "the-jobs-identity"


class PagesHost(Server):
    def __init__(self, bare=None, prefix=""):
        super().__init__(bare, prefix)
        self.visibility = "public"  # of the repository
        url = "https://octo.example/subject/"
        self.pages = {"html_url": url, "build_type": "workflow", "public": True}
        self.page_builds = 0
        self.deployments = {}  # the artifact of each version

    @property
    def identity_variables(self):
        """What a job with `id-token: write` is given."""
        url = f"{self.url}/runner/identity"
        return {"ACTIONS_ID_TOKEN_REQUEST_URL": url, "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "request"}

    def identity(self):
        may = any(each.get("id-token") == "write" for each in self.tokens.values())
        return {"value": _IDENTITY} if may else {}

    @property
    def site(self):
        return self.unpacked([*self.deployments.values()][-1])

    @route("GET", "")
    def _repository(self):
        """Every token may read this."""
        seen = {"private": self.visibility != "public", "visibility": self.visibility}
        return seen | {"has_pages": self.pages is not None}

    @route("GET", "pages", "pages")
    def _pages(self):
        if self.pages is None:
            raise Refused(404, "Not Found")
        return self.pages

    @route("POST", "pages/builds", "pages")
    def _build_pages(self):
        self.page_builds += 1
        return Reply({"status": "queued"}, 201)

    @route("POST", "pages/deployments", "pages")
    def _deploy(self, artifact_id, pages_build_version, oidc_token):
        """The version must be a commit, and its second deployment is dropped in silence."""
        if oidc_token != _IDENTITY:
            raise Refused(400, "Invalid token")
        self.git("cat-file", "commit", pages_build_version)
        self.deployments.setdefault(pages_build_version, artifact_id)
        return {"id": pages_build_version}

    @route("GET", "pages/deployments/{pages_deployment_id}", "pages")
    def _deployment(self, version):
        return {"status": "succeed" if version in self.deployments else "deployment_lost"}
