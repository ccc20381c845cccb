"""Limits, outages and refusals. Each gets a bounded number of tries, no duplicate, and a message with the remedy."""

import threading
import time

import pytest
from github_server import REPO, TOKEN, invalid, running_github

from fixgraph import FixgraphError
from fixgraph.bot.api_token import Token
from fixgraph.bot.forges import client
from fixgraph.bot.forges.github import GitHub

OUTAGE = 502, b"<html>Bad Gateway</html>"
CREATE = "POST .*/pulls"


@pytest.fixture
def forge(github, person, waits):
    person.push("fix")
    forge = GitHub(github.api, REPO, Token("GITHUB_TOKEN", TOKEN), announce=lambda _: None)
    yield forge
    forge.client.close()


def open_one(forge):
    return forge.open("fix", "main", "Title", "Body", draft=True)


def spent(seconds):
    return 403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + seconds}


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (lambda: [(429, {}, {"Retry-After": 7})], [7]),
        (lambda: [(403, {"message": "You have exceeded a secondary rate limit."})] * 2, [60, 180]),
        (lambda: [spent(300)], [pytest.approx(300, abs=20)]),
        (lambda: [OUTAGE] * 3, [1, 3, 9]),
        (lambda: [lambda usual: usual() and OUTAGE], [1]),
        (lambda: [lambda usual: usual() and invalid("A pull request already exists")], []),
    ],
    ids=["retry-after", "secondary limit", "spent limit", "outage", "lost answer", "a rival's"],
)
def test_passing_trouble_ends_in_one_pull_request(replies, expected, forge, github, waits):
    github.trouble(CREATE, *replies())
    assert (open_one(forge).number, len(github.pulls), waits) == (1, 1, expected)


def test_a_call_that_timed_out_is_not_sent_again_if_it_worked(forge, github):
    given_up = threading.Event()
    github.trouble(CREATE, lambda usual: (usual(), given_up.wait())[0])
    forge.client.http.timeout, forge.client.announce = 2, lambda _: given_up.set()

    assert (open_one(forge).number, given_up.is_set(), len(github.changes)) == (1, True, 1)


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        (lambda: [OUTAGE] * 9, "502: Bad Gateway. That was try 4"),
        (lambda: [spent(3590)], "asks for a wait of 60 minutes"),
        (lambda: [(401, {"message": "Bad credentials"})], "The token in GITHUB_TOKEN is wrong or has expired"),
        (lambda: [(403, {"message": "Resource not accessible by integration"})], "`pull-requests: write`"),
        (
            lambda: [(403, {"message": "GitHub Actions is not permitted to create or approve pull requests."})],
            "Under Settings > Actions > General",
        ),
        (lambda: [(422, {"message": "Draft pull requests are not supported here."})], "Leave out --draft"),
        (lambda: [invalid({"field": "head", "code": "invalid"})], "Validation Failed: head invalid"),
        (lambda: [(422, {"message": "Validation Failed", "errors": "too long"})], "Validation Failed: too long"),
        (lambda: [(200, b"<html>Sign in</html>")], "was not answered in JSON; check --api-url"),
        (lambda: [(200, [])], "does not answer as GitHub does"),
    ],
)
def test_lasting_trouble_says_what_to_change(replies, message, forge, github):
    github.trouble(CREATE, *replies())
    with pytest.raises(FixgraphError, match=message):
        open_one(forge)
    assert len(github.changes) <= len(client.PAUSES) + 1


@pytest.mark.parametrize(
    "reply",
    [
        (403, {"message": "Resource not accessible by integration"}),
        (422, {"message": "You do not have permission to create labels on this repository."}),
    ],
)
def test_a_label_that_cannot_be_created_names_the_right(reply, forge, github):
    github.trouble("POST .*/labels", reply)
    with pytest.raises(FixgraphError, match="needs `issues: write`"):
        forge.label(open_one(forge), ["new"])


def test_every_page_is_read(forge, github):
    for fork in (None, "stranger") * 5:
        github.add_pull("fix", fork=fork, state="closed")
    assert [pull.number for pull in forge.pulls().from_branch("fix")] == [1, 3, 5, 7, 9]


def test_a_renamed_repository_is_followed(github):
    github.trouble("GET .*/acme/old", (301, {}, {"Location": f"{github.api}/repos/{REPO}"}))
    assert GitHub(github.api, "acme/old", Token("GITHUB_TOKEN", TOKEN), print).repo == REPO


@pytest.mark.parametrize(
    ("call", "status", "header", "value"),
    [
        ("GET /api/v3/repos/acme/trainer$", 307, "Location", "{}/api/v3/repos/acme/trainer"),
        ("GET .*/pulls", 200, "Link", '<{}/api/v3/repos/acme/trainer/pulls?page=2>; rel="next"'),
        ("service=git-upload-pack", 302, "Location", "{}/acme/trainer.git/info/refs?service=git-upload-pack"),
        ("service=git-receive-pack", 302, "Location", "{}/acme/trainer.git/info/refs?service=git-receive-pack"),
    ],
)
def test_nothing_is_sent_to_another_server(call, status, header, value, bot, github, tmp_path):
    with running_github(tmp_path / "other") as other:
        github.trouble(call, (status, [], {header: value.format(other.url)}))
        assert (bot()[0], other.calls) == (2, [])
    assert "token" in bot.report["errors"][0]


def test_a_push_is_tried_again_after_an_outage(bot, github, waits):
    github.trouble("POST .*/git-receive-pack", OUTAGE)
    assert (bot(), waits) == ((0, "opened", 1), [1])


def test_a_rejected_push_says_what_to_change(bot, github):
    github.trouble("service=git-receive-pack", (403, b"Write access to repository not granted."))
    assert bot()[0] == 2
    assert "`contents: write`" in bot.report["errors"][0]

    hook = github.bare / "hooks" / "pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho 'GH013: Repository rule violations found'; exit 1\n")
    hook.chmod(0o755)
    assert (bot()[0], github.pulls) == (2, [])
    assert "GH013" in bot.report["errors"][0]
    assert "Let the token create and force-push `fixgraph/main`" in bot.report["errors"][0]
