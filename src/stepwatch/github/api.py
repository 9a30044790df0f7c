"""A client for GitHub's REST API, within one repository."""

import contextlib
import functools
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import httpx
import msgspec

from stepwatch.errors import UserError

T = TypeVar("T")

_TRIES = 5
_PAGE_SIZE = 100
_UNSTATED_LIMIT_S = 60.0
_LONGEST_WAIT_S = 3660.0  # the primary limit resets every hour
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": "stepwatch",
}


class ApiError(UserError):
    """GitHub refused, or with no `status`, gave no usable answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Clock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class _AlreadyDone(Exception):
    """The request whose answer was lost had its effect."""


class Api:
    """Paths are relative to /repos/OWNER/NAME/."""

    def __init__(self, url: str, repository: str, token: str, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self._home = f"{url.rstrip('/')}/repos/{repository}"
        self._http = httpx.Client(
            base_url=f"{self._home}/",
            headers=_HEADERS | {"Authorization": f"Bearer {token}"},
            timeout=30,
            verify=_trusted_certificates(),
            follow_redirects=True,  # httpx keeps the token from another host
        )
        self._seen: dict[httpx.URL, httpx.Response] = {}

    def get(self, path: str, shape: type[T], **query: str) -> T:
        return _decode(self._get(self._url(path, query)), shape)

    def repository(self, shape: type[T]) -> T:
        """The repository itself, whose address must not end in a slash."""
        return self.get(self._home, shape)

    def find(self, path: str, shape: type[T], **query: str) -> T | None:
        try:
            return self.get(path, shape, **query)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str, shape: type[T], under: str = "", **query: str) -> Iterator[T]:
        """Every page's items. `under` is the key that holds them, where a page is an object."""
        url: httpx.URL | None = self._url(path, query | {"per_page": str(_PAGE_SIZE)})
        while url:
            response = self._get(url)
            page = _decode(response, list[shape], under)  # type: ignore[valid-type]
            link = response.links.get("next", {}).get("url")
            if len(page) >= _PAGE_SIZE and not link:
                self._seen.pop(url, None)  # it stays "not modified" when it gains a next page
            yield from page
            following = url.join(link) if link else None
            if following and (following.scheme, following.netloc) != (url.scheme, url.netloc):
                raise ApiError(f"the next page of {path} is on another host, so it was not read")
            url = following

    def change(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> None:
        """For a request that may be repeated without harm."""
        self._send(self._http.build_request(method, path, json=body)).close()

    def create(self, path: str, body: Mapping[str, Any], exists: Callable[[], object]) -> None:
        """A POST whose answer is lost may have worked, so ask `exists` before sending it again."""
        with contextlib.suppress(_AlreadyDone):
            self._send(self._http.build_request("POST", path, json=body), exists).close()

    def post(self, path: str, body: Mapping[str, Any], shape: type[T]) -> T:
        """For a POST that may be repeated without harm, and whose answer is needed."""
        return _decode(self._send(self._http.build_request("POST", path, json=body)), shape)

    def delete(self, path: str) -> None:
        """What is gone already is no error."""
        try:
            self.change("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise

    def download(self, path: str, most_bytes: int) -> bytes:
        content = bytearray()
        response = self._send(self._http.build_request("GET", path), stream=True)
        try:
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > most_bytes:
                    raise ApiError(f"{path} is over {most_bytes:,} bytes", 413)
        except httpx.RequestError as error:
            raise ApiError(f"the download of {path} broke off: {error!r}") from None
        finally:
            response.close()
        return bytes(content)

    def _url(self, path: str, query: Mapping[str, str]) -> httpx.URL:
        return self._http.build_request("GET", path, params=query).url

    def _get(self, url: httpx.URL) -> httpx.Response:
        """An answer of "not modified" is free of the rate limit, which makes polling affordable."""
        seen = self._seen.get(url)
        headers = {"If-None-Match": seen.headers["ETag"]} if seen else {}
        response = self._send(self._http.build_request("GET", url, headers=headers))
        if seen and response.status_code == 304:
            return seen
        if "ETag" in response.headers:
            self._seen[url] = response
        return response

    def _send(
        self,
        request: httpx.Request,
        is_done: Callable[[], object] | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        what = f"{request.method} {request.url.path}"
        for attempt in range(1, _TRIES + 1):
            limit_s = None
            try:
                response = self._http.send(request, stream=stream)
                if not response.is_error:
                    return response
                response.read()
            except httpx.RequestError as error:
                failure = ApiError(f"GitHub did not answer {what}: {error!r}. Run the job again.")
            else:
                failure = _refusal(what, response)
                limit_s = self._rate_limit_s(response)
                if limit_s is None and not response.is_server_error:
                    break
            if attempt == _TRIES or (limit_s or 0) > _LONGEST_WAIT_S:
                break
            self.clock.sleep(limit_s or 2.0**attempt)
            if limit_s is None and is_done and is_done():
                raise _AlreadyDone
        raise failure

    def _rate_limit_s(self, response: httpx.Response) -> float | None:
        if response.status_code not in (403, 429):
            return None
        headers = response.headers
        if (after := headers.get("retry-after", "")).isdecimal():
            return max(float(after), 1)
        reset = headers.get("x-ratelimit-reset", "")
        if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
            return max(float(reset) - self.clock.now(), 0) + 1
        limited = response.status_code == 429 or "rate limit" in response.text.lower()
        return _UNSTATED_LIMIT_S if limited else None


@functools.cache
def _trusted_certificates() -> ssl.SSLContext:
    """Loading them takes longer than most requests."""
    return httpx.create_ssl_context()


def _refusal(what: str, response: httpx.Response) -> ApiError:
    try:
        reason = str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        reason = response.reason_phrase
    status = response.status_code
    denied = status in (401, 403) and "rate limit" not in reason.lower()
    fix = " Check the job's `permissions`; a fork's token is always read-only." if denied else ""
    return ApiError(f"GitHub answered {what} with {status}: {reason[:200]}.{fix}", status)


def _decode(response: httpx.Response, shape: type[T], under: str = "") -> T:
    try:
        content = response.json()
        return msgspec.convert(content[under] if under else content, shape)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise ApiError(
            f"{response.url.path} did not answer as GitHub does: {error}. Check GITHUB_API_URL."
        ) from None
