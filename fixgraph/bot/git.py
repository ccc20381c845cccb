"""Runs git without the user's hooks, and without a prompt."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from fixgraph.bot.api_token import Token
from fixgraph.errors import FixgraphError

# A hook would be handed the token. The rest keeps git from leaving work behind, or from waiting for ever.
SETTINGS = (
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "60"),
)
# The first three would point git at the user's index, and a trace would log the token.
NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_TRACE", "GIT_CURL_VERBOSE")


@dataclass(frozen=True)
class GitResult:
    failed: bool
    output: str
    errors: str


@dataclass(frozen=True)
class Git:
    folder: Path
    settings: tuple[tuple[str, str], ...] = field(default=SETTINGS, repr=False)

    def signed_in(self, url: str, token: Token) -> "Git":
        """After a redirect git would send the header to the new host, so it follows none."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            return self
        server = f"http.{parts.scheme}://{parts.netloc}/"
        login = (
            (f"{server}.extraHeader", ""),  # drops the one that a CI checkout has stored
            (f"{server}.extraHeader", f"Authorization: Basic {token.basic}"),
            (f"{server}.followRedirects", "false"),
            ("credential.helper", ""),
        )
        return replace(self, settings=(*self.settings, *login))

    def attempt(self, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None) -> GitResult:
        command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
        environment = {**self._environment(), **(variables or {})}
        try:
            done = subprocess.run(
                command, cwd=self.folder, env=environment, input=os.fsencode(stdin), capture_output=True
            )
        except FileNotFoundError as error:
            raise FixgraphError("`fixgraph pr` needs git on PATH") from error
        return GitResult(done.returncode != 0, os.fsdecode(done.stdout), os.fsdecode(done.stderr).strip())

    def __call__(self, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
        answer = self.attempt(*arguments, stdin=stdin, variables=variables)
        if answer.failed:
            raise FixgraphError(f"git {arguments[0]} failed: {answer.errors}")
        return answer.output.removesuffix("\n")

    def ask(self, *arguments: str) -> str:
        """Empty if git has no answer."""
        answer = self.attempt(*arguments)
        return "" if answer.failed else answer.output.removesuffix("\n")

    def _environment(self) -> dict[str, str]:
        """Settings that are given here show in no argument and no file."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
        first = int(environment.get("GIT_CONFIG_COUNT") or 0)
        for index, (key, value) in enumerate(self.settings, first):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        count = str(first + len(self.settings))
        return environment | {"GIT_CONFIG_COUNT": count, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "LC_ALL": "C"}
