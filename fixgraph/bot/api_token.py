"""The token: where it comes from, and where it must not go."""

import base64
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO, cast

from fixgraph.errors import FixgraphError

VARIABLES = ("FIXGRAPH_TOKEN", "GITHUB_TOKEN")
MISSING = (
    "there is no token. Set FIXGRAPH_TOKEN or GITHUB_TOKEN to one that may push branches and open pull requests. "
    "--dry-run needs none."
)
SHORTEST = 8  # no forge makes a shorter one, and looking for it would hit ordinary text


@dataclass(frozen=True)
class Token:
    variable: str
    value: str = field(repr=False)

    @property
    def basic(self) -> str:
        """The token as git sends it. Both forges ignore the user's name."""
        return base64.b64encode(f"x-access-token:{self.value}".encode()).decode()

    def hidden_in(self, text: str) -> str:
        return re.sub(f"{re.escape(self.value)}|{re.escape(self.basic)}", "REDACTED", text) if self.is_real else text

    def shows_in(self, text: str) -> bool:
        return self.hidden_in(text) != text

    @property
    def is_real(self) -> bool:
        return len(self.value) >= SHORTEST


def take_token() -> Token | None:
    """Takes both variables, and every copy of them, out of the environment that the runs inherit."""
    tokens = [Token(name, value) for name in VARIABLES if (value := os.environ.pop(name, "").strip())]
    for token in tokens[:1]:
        if not re.fullmatch(r"[!-~]+", token.value):
            raise FixgraphError(f"{token.variable} has a space or a character that no token has; copy it again")
    for name in [name for name, value in os.environ.items() if any(token.shows_in(value) for token in tokens)]:
        del os.environ[name]
    return tokens[0] if tokens else None


class _Screened:
    def __init__(self, stream: TextIO, token: Token) -> None:
        self._stream, self._token = stream, token

    def write(self, text: str) -> int:
        return self._stream.write(self._token.hidden_in(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def kept_out_of_output(token: Token) -> Iterator[None]:
    """A server may echo it, and the program may read it from an ignored file and print it."""
    stdout, stderr = (cast(TextIO, _Screened(stream, token)) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        yield
