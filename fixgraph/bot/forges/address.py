"""Works out the forge and the repository: from the flags, else from the git remote and the CI environment."""

import contextlib
import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from fixgraph.bot.forges.client import Client
from fixgraph.bot.git import Git
from fixgraph.bot.request import ForgeKind, Request
from fixgraph.errors import FixgraphError

NAME = r"(?!\.\.?/)[\w.-]+/(?!\.\.?$)[\w.-]+"
SCP = re.compile(r"(?:[^/@]+@)?(?P<host>[^/:]+):(?!//)(?P<path>.*)")


@dataclass(frozen=True)
class Remote:
    url: str = ""  # without a login, and empty for SSH
    host: str = ""  # empty for a folder
    site: str = ""  # the forge's front page
    repo: str = ""


@dataclass(frozen=True)
class Address:
    kind: ForgeKind
    api: str
    repo: str
    remote: Remote

    def git_url(self, repo: str) -> str:
        """The token goes to the forge's host alone, and it cannot sign in over SSH."""
        site = re.sub(r"/api/v\d+$|(?<=://)api\.(?=github\.com$|.*\.ghe\.com$)", "", self.api)
        is_the_forges = self.remote.host == urlsplit(site).hostname and self.remote.repo.lower() == repo.lower()
        return self.remote.url if self.remote.url and (is_the_forges or not self.remote.host) else f"{site}/{repo}.git"


def remote_name(git: Git) -> str:
    names = git("remote").split()
    return names[0] if len(names) == 1 else "origin"


def locate(git: Git, request: Request) -> Address:
    name = remote_name(git)
    remote = _parsed(git.ask("remote", "get-url", "--", name), git)
    named = remote if remote.host else _parsed(git.ask("config", f"remote.{name}.url"), git)  # before `insteadOf`
    repo = request.repo or named.repo or os.environ.get("GITHUB_REPOSITORY", "")
    if not repo:
        raise FixgraphError(f"the git remote `{name}` names no repository on a forge. Pass --repo OWNER/NAME.")
    if not re.fullmatch(NAME, repo, re.ASCII):
        raise FixgraphError(f"--repo {repo}: write it as OWNER/NAME")
    # A job may check out a repository from another forge than the one that runs it.
    is_the_jobs = named.host in ("", urlsplit(os.environ.get("GITHUB_SERVER_URL") or named.site).hostname)
    api = (request.api_url or os.environ.get("GITHUB_API_URL", "") * is_the_jobs).rstrip("/")
    kind, api = _given(api, request.forge) if api else _behind(named, request.forge)
    return Address(kind, api, repo, remote)


def base_of_the_job(repo: str | None) -> str:
    """The branch that a CI job was started for. For a pull request, that is its target and never its own code."""
    if repo and repo.lower() != os.environ.get("GITHUB_REPOSITORY", repo).lower():
        return ""
    ref = os.environ.get("GITHUB_REF", "")
    return os.environ.get("GITHUB_BASE_REF") or ref.removeprefix("refs/heads/") * ref.startswith("refs/heads/")


def _parsed(url: str, git: Git) -> Remote:
    if scp := SCP.fullmatch(url):
        url = f"ssh://{scp['host']}/{scp['path']}"
    parts = urlsplit(url)
    if not parts.hostname:
        return Remote(url if parts.scheme or not url else str(git.folder / url))
    *folders, owner, name = ["", "", *parts.path.strip("/").removesuffix(".git").split("/")]
    repo = f"{owner}/{name}" * bool(owner)
    if parts.scheme not in ("http", "https"):
        host = "github.com" if parts.hostname == "ssh.github.com" else parts.hostname
        return Remote("", host, f"https://{host}", repo)
    server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    return Remote(server + parts.path, parts.hostname, "/".join([server, *filter(None, folders)]), repo)


def _given(api: str, kind: ForgeKind | None) -> tuple[ForgeKind, str]:
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w.~%/-]*)?", api, re.ASCII):
        raise FixgraphError("--api-url: write it as https://HOST/api/v3 or https://HOST/api/v1, without a login")
    is_giteas = api.endswith("/api/v1")
    kind = kind or (ForgeKind.GITEA if is_giteas else ForgeKind.GITHUB)
    return kind, api + "/api/v1" * (kind is ForgeKind.GITEA and not is_giteas)


def _behind(remote: Remote, kind: ForgeKind | None) -> tuple[ForgeKind, str]:
    host = remote.host or "github.com" * (kind is not ForgeKind.GITEA)
    if not host:
        raise FixgraphError("the git remote names no server. Pass --api-url https://HOST/api/v1.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return ForgeKind.GITHUB, f"https://api.{host}"
    kind = kind or _asked(remote.site)
    return kind, f"{remote.site}/api/{'v1' if kind is ForgeKind.GITEA else 'v3'}"


def _asked(site: str) -> ForgeKind:
    """Asks the server what it is. No token is sent, as it may be neither forge, and both answer without one."""
    with contextlib.closing(Client(site, {}, announce=lambda _: None)) as client:
        if "X-GitHub-Request-Id" in client.look("api/v3/meta").headers:
            return ForgeKind.GITHUB
        if "database:ping" in client.look("api/healthz").text:
            return ForgeKind.GITEA
    raise FixgraphError(
        f"the git remote's server, {site}, answers neither as GitHub nor as Gitea. Pass --forge, or --api-url."
    )
