"""Calls a forge's API: bounded retries, paging, and no request to any other host."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import httpx

from fixgraph.errors import FixgraphError
from fixgraph.version import __version__

TIMEOUT_SECONDS = 30.0
PAUSES = (1, 3, 9)  # in seconds, before each further try
RATE_LIMIT_PAUSES = 60  # times as long, if the forge does not say
LONGEST_WAIT = 600
MOST_REDIRECTS = 5


class Refused(FixgraphError):
    """The forge has answered, and trying again would not help."""

    def __init__(self, response: httpx.Response) -> None:
        self.response, self.status, self.reason = response, response.status_code, _reason(response)
        super().__init__(f"{_call(response.request)} was answered with {self.status}: {self.reason}")


class Elsewhere(FixgraphError):
    def __init__(self, response: httpx.Response, target: httpx.URL) -> None:
        self.response = response
        super().__init__(
            f"{_call(response.request)} points to {target.scheme}://{target.netloc.decode()}, and the token is "
            "sent to no other host. If the forge has moved there, say so with --api-url."
        )


class Client:
    def __init__(self, api: str, headers: Mapping[str, str], announce: Callable[[str], None]) -> None:
        self.announce = announce
        headers = {"User-Agent": f"fixgraph/{__version__}", **headers}
        self.http = httpx.Client(base_url=api, headers=headers, timeout=TIMEOUT_SECONDS)

    def call(self, method: str, path: str, json: object = None, **query: str | int) -> Any:
        return _document(self._send(method, self._url(path, query), json, lambda: None))

    def look(self, path: str) -> httpx.Response:
        """A refusal or a redirect is an answer too."""
        try:
            return self._send("GET", self._url(path, {}), None, lambda: None)
        except (Refused, Elsewhere) as answer:
            return answer.response

    def close(self) -> None:
        self.http.close()

    def create(self, path: str, json: object, existing: Callable[[], Any]) -> Any:
        """A call that failed may still have worked, so `existing` is asked before each further try."""
        try:
            return _document(self._send("POST", self._url(path, {}), json, existing))
        except _Exists as found:
            return found.args[0]
        except Refused as refusal:
            if refusal.status in (409, 422) and (made := existing()):
                return made
            raise

    def pages(self, path: str, **query: str | int) -> Iterator[Any]:
        """The items of a list that is paged by `Link` headers."""
        url, seen = self._url(path, query), set()
        while url not in seen:
            seen.add(url)
            response = self._send("GET", url, None, lambda: None)
            yield from _document(response)
            if "next" in response.links:
                url = self._on_this_host(response, response.links["next"]["url"])

    def _url(self, path: str, query: Mapping[str, str | int]) -> httpx.URL:
        return self.http.build_request("GET", path, params=query or None).url

    def _send(self, method: str, url: httpx.URL, json: object, existing: Callable[[], Any]) -> httpx.Response:
        for pause in (*PAUSES, math.inf):
            try:
                response = self._follow(method, url, json)
            except httpx.RequestError as error:
                trouble, wait = f"{method} {url.copy_with(query=None)} got no answer: {error}", pause
            else:
                if response.is_success:
                    return response
                trouble, wait = str(Refused(response)), _wait(response, pause)
            if math.isinf(pause):
                break
            if wait > LONGEST_WAIT:
                raise FixgraphError(f"{trouble}. The forge asks for a wait of {wait / 60:.0f} minutes; run again then.")
            self.announce(f"{trouble}. Trying again in {wait:.0f} s")
            time.sleep(wait)
            if made := existing():
                raise _Exists(made)
        raise FixgraphError(f"{trouble}. That was try {len(PAUSES) + 1}; check that the server is up at that address.")

    def _follow(self, method: str, url: httpx.URL, json: object) -> httpx.Response:
        """httpx would turn a redirected POST into a GET."""
        for _ in range(MOST_REDIRECTS):
            response = self.http.request(method, url, json=json)
            if not response.has_redirect_location:
                break
            url = self._on_this_host(response, response.headers["Location"])
        return response

    def _on_this_host(self, response: httpx.Response, location: str) -> httpx.URL:
        target = response.url.join(location)
        if (target.scheme, target.netloc) != (response.url.scheme, response.url.netloc):
            raise Elsewhere(response, target)
        return target


class _Exists(Exception):
    """Holds what an earlier try has made."""


def _wait(response: httpx.Response, pause: float) -> float:
    """Raises unless the trouble will pass."""
    status, headers = response.status_code, response.headers
    if status < 500 and status not in (403, 408, 429):
        raise Refused(response)
    if headers.get("Retry-After", "").isdecimal():
        return int(headers["Retry-After"])
    if headers.get("X-RateLimit-Remaining") == "0" and headers.get("X-RateLimit-Reset", "").isdecimal():
        return max(0, int(headers["X-RateLimit-Reset"]) - time.time()) + 1
    if status == 429 or "rate limit" in _reason(response).lower():
        return pause * RATE_LIMIT_PAUSES
    if status == 403:
        raise Refused(response)
    return pause


def _call(request: httpx.Request) -> str:
    return f"{request.method} {request.url.copy_with(query=None)}"


def _document(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError as error:
        raise FixgraphError(f"{_call(response.request)} was not answered in JSON; check --api-url") from error


def _reason(response: httpx.Response) -> str:
    """GitHub's `errors` is not always a list, and its entries may lack a message."""
    try:
        document = dict(response.json())
    except (ValueError, TypeError):
        return response.reason_phrase
    errors = document.get("errors") or []
    details = [
        entry.get("message") or " ".join(map(str, entry.values())) if isinstance(entry, dict) else entry
        for entry in (errors if isinstance(errors, list) else [errors])
    ]
    return ": ".join(map(str, [document.get("message") or response.reason_phrase, *details]))[:500].rstrip(".")
