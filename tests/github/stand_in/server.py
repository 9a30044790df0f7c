"""The HTTP side of the stand-in for GitHub: tokens, limits, pages of listings, and git itself."""

import base64
import hashlib
import itertools
import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.github.stand_in import openapi
from tests.github.stand_in.clock import FakeClock

REPOSITORY = "octo/subject"
ROUTES = []


class Refused(Exception):
    def __init__(self, status, message, headers=None):
        self.reply = Reply({"message": message}, status, headers or {})


@dataclass
class Reply:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Listing:
    items: list
    under: str = ""


@dataclass
class Fault:
    """The next matching request gets `reply`, and has its effect only if `after`."""

    request: str
    reply: Reply
    after: bool = False


def route(method, template, *scopes):
    """Any one of `scopes` admits a token. Reading takes "read", and all else "write"."""

    def register(handler):
        pattern = re.sub(
            r"\{\w+\}", "([^/]+)", re.sub(r"\{path\}|(?<=git/ref/).+", "(.+)", template)
        )
        ROUTES.append((method, template, re.compile(pattern), scopes, handler))
        return handler

    return register


class Server:
    def __init__(self, bare=None, prefix=""):
        self.bare = bare
        self.clock = FakeClock()
        self.ids = itertools.count(1)
        self.tokens = {}  # each one's permissions
        self.faults = []
        self.requests = []  # "METHOD path", with the status
        self.blobs = {}
        self.violations = []
        self._lock = threading.RLock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.answer = self._answer
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.api_url = self.url + prefix
        self._root = f"{prefix}/repos/{REPOSITORY}/"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        assert not self.violations, self.violations

    def stamp(self):
        """Each event has a second of its own."""
        self.clock.moment += 1
        return datetime.fromtimestamp(self.clock.now(), UTC).strftime("%FT%TZ")

    def git(self, *arguments):
        """For an answer about the repository, in which a failure is a 404."""
        done = subprocess.run(["git", "-C", self.bare, *arguments], capture_output=True)
        if done.returncode:
            raise Refused(404, "Not Found")
        return done.stdout

    def blob_url(self, name):
        """Artifacts come from another host, which must never see the token."""
        return f"http://localhost:{self._http.server_port}/blobs/{name}"

    def _answer(self, method, target, headers, content):
        url = urlsplit(target)
        try:
            if url.path.startswith("/blobs/"):
                if "Authorization" in headers:
                    raise Refused(400, "a token was sent to the blob store")
                return Reply(self.blobs[url.path.removeprefix("/blobs/")])
            if url.path.startswith(f"/{REPOSITORY}/"):
                return self._git(method, url, headers, content)
            with self._lock:
                if url.path.startswith("/runner/"):
                    told = getattr(self, url.path.split("/")[2])
                    return Reply(told(**json.loads(content or "{}")) or {})
                return self._rest(method, url, headers, content)
        except Refused as refusal:
            return refusal.reply

    def _rest(self, method, url, headers, content):
        if url.path.endswith("/"):
            raise Refused(404, "Not Found")
        path = f"{url.path}/".removeprefix(self._root).removesuffix("/")
        request = f"{method} {path}"
        fault = next((each for each in self.faults if re.match(each.request, request)), None)
        if fault:
            self.faults.remove(fault)
        try:
            if not fault or fault.after:
                reply = self._routed(method, path, dict(parse_qsl(url.query)), headers, content)
        except Refused as refusal:
            reply = refusal.reply
        reply = fault.reply if fault else reply
        self.requests.append((request, reply.status))
        return reply

    def _routed(self, method, path, query, headers, content):
        permissions = self.tokens.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if permissions is None:
            raise Refused(401, "Bad credentials")
        found = (r for r in ROUTES if r[0] == method and r[2].fullmatch(path))
        if (matched := next(found, None)) is None:
            raise Refused(404, "Not Found")
        _, template, pattern, scopes, handler = matched
        enough = ("read", "write") if method == "GET" else ("write",)
        if scopes and not any(permissions.get(scope) in enough for scope in scopes):
            raise Refused(403, "Resource not accessible by integration")
        body = json.loads(content) if content else {}
        reply = handler(self, *map(unquote, pattern.fullmatch(path).groups()), **query, **body)
        if isinstance(reply, Listing):
            reply = self._page(reply, path, query)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        self.violations += openapi.violations(method, template, query, body, reply)
        if method == "GET" and reply.status == 200:
            tag = f'"{hashlib.sha256(json.dumps(reply.body).encode()).hexdigest()}"'
            if headers.get("If-None-Match") == tag:
                return Reply(b"", 304)
            reply.headers["ETag"] = tag
        return reply

    def _page(self, listing, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        items = listing.items[(page - 1) * size : page * size]
        following = f"{self.url}{self._root}{path}?{urlencode(query | {'page': page + 1})}"
        links = {"Link": f'<{following}>; rel="next"'} if page * size < len(listing.items) else {}
        body = {"total_count": len(listing.items), listing.under: items} if listing.under else items
        return Reply(body, headers=links)

    def _git(self, method, url, headers, content):
        """A private repository: even a fetch needs a token."""
        logins = headers.get_all("Authorization") or []
        if len(logins) != 1:
            raise Refused(400 if logins else 401, "one Authorization header is needed")
        token = base64.b64decode(logins[0].split()[1]).decode().partition(":")[2]
        enough = ("write",) if "receive-pack" in url.geturl() else ("read", "write")
        if self.tokens.get(token, {}).get("contents") not in enough:
            raise Refused(403, "Write access to repository not granted")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.bare),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
            "PATH_INFO": url.path.removeprefix(f"/{REPOSITORY}"),
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": method,
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
            "REMOTE_USER": "token",
        }
        done = subprocess.run(
            ["git", "http-backend"], input=content, env=variables, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        sent = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(body, int(sent.pop("Status", "200")[:3]), sent)


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        reply = self.server.answer(self.command, self.path, self.headers, self._content())
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in (reply.headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _content(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            content += chunk
        return content

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *arguments):
        pass
