"""Whose pull requests count on GitHub. test_gitea.py has the same for Gitea."""

import pytest
from github_server import REPO, TOKEN
from team import declines_on, marker_for

from fixgraph.bot.api_token import Token
from fixgraph.bot.branches import EMAIL
from fixgraph.bot.forges.github import GitHub

BRANCH = "fixgraph/main"


@pytest.fixture
def declines(github):
    return lambda: declines_on(GitHub(github.api, REPO, Token("GITHUB_TOKEN", TOKEN), print))


def test_those_of_any_token_that_may_push_count(github, person, declines):
    person.git("commit", "-q", "--allow-empty", "-m", "Fix", f"--author=fixgraph <{EMAIL}>")
    person.push("another")
    for head in (BRANCH, "another"):
        for user in ("github-actions[bot]", "an-app[bot]", "maintainer"):
            github.add_pull(head, body=marker_for(head + user), state="closed", user=user)
    assert declines() == ([1, 2, 3, 4, 5, 6], "")


@pytest.mark.parametrize("body", [marker_for("gate"), "<!-- fixgraph:1 AAAA -->", "<!-- fixgraph:2 AAAA -->"])
def test_no_other_declines_a_fix_or_stops_the_run(body, github, person, declines):
    person.push("feature")
    for state in ("closed", "open"):
        for user in ("reader", "stranger", None):
            github.add_pull(BRANCH, body=body, state=state, user=user)
        github.add_pull(BRANCH, body=body, state=state, fork="acme")
        github.add_pull(BRANCH, body=body, state=state, fork="acme")["head"]["repo"] = None
        github.add_pull("feature", body=body, state=state, user="maintainer")
    assert declines()[0] == []


def test_an_earlier_user_without_access_counts_once_it_is_named(github, declines, monkeypatch):
    github.add_pull(BRANCH, body=marker_for("gate"), state="closed", user="Old-Bot")
    numbers, said = declines()
    assert (numbers, "`Old-Bot`" in said, "FIXGRAPH_EARLIER_USERS" in said) == ([], True, True)

    monkeypatch.setenv("FIXGRAPH_EARLIER_USERS", "first, old-bot")
    assert declines() == ([1], "")
