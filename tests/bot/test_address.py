import subprocess

import pytest
from github_server import REPO

from fixgraph import FixgraphError
from fixgraph.bot.forges.address import base_of_the_job, locate
from fixgraph.bot.git import Git
from fixgraph.bot.request import ForgeKind, Request

ON_GITHUB = "github", "https://api.github.com", "a/b", "https://github.com/a/b.git"
GITHUBS_JOB = {"GITHUB_SERVER_URL": "https://github.com", "GITHUB_API_URL": "https://api.github.com"}
GITEA, ENTERPRISE = Request(ForgeKind.GITEA), Request(ForgeKind.GITHUB)


def located(url, request, folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    subprocess.run(["git", "remote", "add", "upstream", url], cwd=folder, check=True)
    address = locate(Git(folder), request)
    return address.kind, address.api, address.repo, address.git_url(address.repo)


@pytest.mark.parametrize(
    ("url", "flags", "variables", "expected"),
    [
        ("git@github.com:a/b.git", Request(), {}, ON_GITHUB),
        ("ssh://git@ssh.github.com:443/a/b", Request(), {}, ON_GITHUB),
        ("https://me:secret@github.com/a/b.git", Request(), {}, ON_GITHUB),
        ("https://github.com/fork/b.git", Request(repo="a/b"), {}, ON_GITHUB),
        ("https://github.com/a/b.git", Request(), GITHUBS_JOB | {"GITHUB_REPOSITORY": "a/workflows"}, ON_GITHUB),
        ("https://elsewhere.test/a/b.git", Request(api_url="https://api.github.com/"), {}, ON_GITHUB),
        ("git@x.ghe.com:a/b", Request(), {}, ("github", "https://api.x.ghe.com", "a/b", "https://x.ghe.com/a/b.git")),
        ("git@git.test:a/b", ENTERPRISE, {}, ("github", "https://git.test/api/v3", "a/b", "https://git.test/a/b.git")),
        (
            "http://git.test:3000/forge/a/b/",
            GITEA,
            GITHUBS_JOB,
            ("gitea", "http://git.test:3000/forge/api/v1", "a/b", "http://git.test:3000/forge/a/b/"),
        ),
        (
            "http://git.test/a/b",
            Request(),
            {"GITHUB_SERVER_URL": "http://git.test", "GITHUB_API_URL": "http://git.test/api/v1"},
            ("gitea", "http://git.test/api/v1", "a/b", "http://git.test/a/b"),
        ),
        (
            "git@alias:a/b.git",
            Request(ForgeKind.GITEA, "https://git.test"),
            {},
            ("gitea", "https://git.test/api/v1", "a/b", "https://git.test/a/b.git"),
        ),
        ("/srv/b.git", Request(), GITHUBS_JOB | {"GITHUB_REPOSITORY": "a/b"}, (*ON_GITHUB[:3], "/srv/b.git")),
    ],
)
def test_flags_come_first_then_the_remote_then_the_job(url, flags, variables, expected, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert located(url, flags, tmp_path) == expected


def test_a_server_of_a_third_kind_is_not_taken_for_a_forge(github, tmp_path):
    github.trouble("meta", (404, b"", {"X-GitHub-Request-Id": None}))
    with pytest.raises(FixgraphError, match=r"answers neither as GitHub nor as Gitea\. Pass --forge"):
        located(f"{github.url}/{REPO}.git", Request(), tmp_path / "clone")


@pytest.mark.parametrize(
    ("variables", "base"),
    [
        ({"GITHUB_REF": "refs/heads/release/1"}, "release/1"),
        ({"GITHUB_REF": "refs/tags/v1"}, ""),
        ({"GITHUB_REF": "refs/pull/7/merge", "GITHUB_BASE_REF": "dev"}, "dev"),
        ({"GITHUB_REF": "refs/heads/dev", "GITHUB_REPOSITORY": "a/workflows"}, ""),
    ],
)
def test_the_base_of_a_job(variables, base, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert base_of_the_job("a/b") == base
