"""A pull request's whole life on a real Gitea, in a private repository."""

import importlib.metadata
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gitea_server import running_gitea
from support import report_of
from team import BROKEN_SQUASH, TRAIN, Clone, declines_on, layers, marker_for

from fixgraph.bot.api_token import Token
from fixgraph.bot.forges.gitea import Gitea

pytestmark = pytest.mark.skipif(not shutil.which("gitea"), reason="Gitea is not on PATH; see docs/development.md")

REPO = "repos/team/trainer"
FLAGS = "--label", "autograd", "--label", "bug", "--draft"
TRAINS_ROTARY = """
import torch, rotary_embedding_torch
rotary = rotary_embedding_torch.RotaryEmbedding(8).requires_grad_(True)
for _ in range(3):
    rotary.rotate_queries_or_keys(torch.randn(2, 10, 8, requires_grad=True)).sum().backward()
"""


@pytest.fixture
def gitea():
    with running_gitea("owner", "bot", "reader") as server:
        yield server


def test_the_life_of_a_pull_request(gitea, new_bot, tmp_path):
    owners, new_bot.token = gitea.token("owner", "all"), gitea.token("bot", "write:repository,write:issue")
    api, origin = gitea.client(owners), f"{gitea.url}/team/trainer.git"
    api.post("orgs", json={"username": "team"})
    shared = api.post("orgs/team/labels", json={"name": "bug", "color": "#ff0000"}).json()
    api.post("orgs/team/repos", json={"name": "trainer", "private": True, "default_branch": "main"})
    api.put(f"{REPO}/collaborators/bot", json={"permission": "read"})
    signed_in = origin.replace("://", f"://owner:{owners}@")
    person = Clone.founded(tmp_path / "person", signed_in, train=TRAIN, layers=layers(above="# cc @team\n"))
    while api.get(REPO).json()["empty"]:  # Gitea takes a first push in later
        time.sleep(0.1)
    new_bot.check_out(person, origin)
    untouched = new_bot.checkout.state()

    def run_the_bot():
        status, *outcome = new_bot(*FLAGS)
        assert (status, new_bot.report["errors"]) == (0, [])
        return tuple(outcome)

    def run_the_installed_command():
        status, report = report_of("pr", *FLAGS, cwd=new_bot.checkout.folder, GITHUB_TOKEN=new_bot.token)
        assert (status, report["errors"]) == (0, [])
        return report["pull_request"]["action"], report["pull_request"]["number"]

    def pull(number):
        return api.get(f"{REPO}/pulls/{number}").json()

    def count_of_pulls():
        return int(api.get(f"{REPO}/pulls", params={"state": "all"}).headers["X-Total-Count"])

    # Without the right to push, it says what to change.
    done = new_bot.fixgraph(*FLAGS)
    assert (done.returncode, new_bot.token in done.stdout + done.stderr) == (2, False)
    assert "Its user needs write access to the repository." in done.stderr
    api.put(f"{REPO}/collaborators/bot", json={"permission": "write"})

    # Two runs at once open one.
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run_the_installed_command) for _ in range(2)]
    assert sorted(run.result() for run in runs) == [("opened", 1), ("unchanged", 1)]
    first = pull(1)
    assert (first["title"], first["draft"]) == ("WIP: Fix saved-tensor-overwritten in layers.py", True)
    assert ({label["name"]: label["id"] == shared["id"] for label in first["labels"]}, count_of_pulls()) == (
        {"autograd": False, "bug": True},
        1,
    )

    # A rerun changes nothing.
    assert run_the_bot() == ("unchanged", 1)
    assert (person.switch("fixgraph/main"), pull(1)["body"]) == (first["head"]["sha"], first["body"])

    # The branch trains.
    trained = subprocess.run([sys.executable, "-B", "train.py"], cwd=person.folder, capture_output=True, text=True)
    assert trained.stdout == "trained\n"

    # A conflict with the base updates it, and it stays a draft.
    person.switch("main")
    moved = person.push(layers=layers(gate="opened += 2"))
    assert run_the_bot() == ("updated", 1)
    person.switch("fixgraph/main")
    assert (person.git("rev-parse", "HEAD^"), pull(1)["draft"]) == (moved, True)
    assert "opened = opened + 2" in pull(1)["body"]

    # A person's commit is kept after the base has moved.
    theirs = person.push("fixgraph/main", **{"notes.txt": "Looks right."})
    person.switch("main")
    person.push(layers=layers(gate="opened += 3"))
    assert run_the_bot() == ("left-alone", 1)
    assert person.switch("fixgraph/main") == theirs

    # Closed stays closed, even without its branch, and on another line.
    api.patch(f"{REPO}/pulls/1", json={"state": "closed"})
    api.delete(f"{REPO}/branches/fixgraph/main")
    person.switch("main")
    person.push(layers=layers(above="import math\n\n\n"))
    assert run_the_bot() == ("none", None)
    assert (pull(1)["state"], count_of_pulls()) == ("closed", 1)

    # A new fault opens a new one, without the declined edit. Other people's fill the first page.
    for name in ("one", "two"):
        person.push(name)
        api.post(f"{REPO}/pulls", json={"head": name, "base": "main", "title": name})
    person.push(layers=layers(squash=BROKEN_SQUASH))
    assert run_the_bot() == ("opened", 4)
    person.switch("fixgraph/main")
    assert (person.folder / "layers.py").read_text() == layers()
    assert "\n- #1: FG301 saved-tensor-overwritten at `layers.py:3:5`" in pull(4)["body"]

    # Once a run shows the fault gone, the bot closes its own.
    person.switch("main")
    person.push(layers=layers(gate="opened = 1 + opened"))
    assert run_the_bot() == ("closed", 4)
    assert [pull(number)["state"] for number in (1, 2, 3, 4)] == ["closed", "open", "open", "closed"]
    assert new_bot.checkout.state() == untouched

    check_whose_pull_requests_count(gitea, api, person, {"owner": owners, "bot": new_bot.token})


def test_a_released_library_with_no_settings_gets_its_pull_request(gitea, new_bot, tmp_path):
    """rotary-embedding-torch 0.5.2, with no script. Its cache keeps a graph once a model is unfrozen."""
    new_bot.token = gitea.token("owner", "all")
    api, origin = gitea.client(new_bot.token), f"{gitea.url}/owner/rotary.git"
    api.post("user/repos", json={"name": "rotary", "default_branch": "main"})
    release = importlib.metadata.distribution("rotary-embedding-torch")
    files = {str(file): file.read_text() for file in release.files if file.suffix == ".py"}
    person = Clone.founded(tmp_path / "person", origin.replace("://", f"://owner:{new_bot.token}@"), **files)
    while api.get("repos/owner/rotary").json()["empty"]:
        time.sleep(0.1)
    new_bot.check_out(person, origin)

    assert new_bot()[1:] == ("opened", 1)

    person.switch("fixgraph/main")
    changed = [line for line in person.git("diff", "-U0", "HEAD^").splitlines()[4:] if line[0] in "+-"]
    assert [line[0] + line[1:].strip() for line in changed] == [
        "-self.tmp_store('cached_freqs', freqs)",
        "+self.tmp_store('cached_freqs', freqs.detach())",
    ]
    assert subprocess.run([sys.executable, "-Bc", TRAINS_ROTARY], cwd=person.folder).returncode == 0


def check_whose_pull_requests_count(gitea, api, person, tokens):
    """A part of the test above, which has paid for the server, the repository and the decline in number 1."""

    def declines(user):
        forge = Gitea(f"{gitea.url}/api/v1", "team/trainer", Token("FIXGRAPH_TOKEN", tokens[user]), print)
        return declines_on(forge)[0]

    def join_a_team(user, access):
        units = {"repo.code": access, "repo.pulls": access}
        fields = {"name": access, "permission": "read", "units_map": units, "includes_all_repositories": True}
        api.delete(f"{REPO}/collaborators/{user}")
        team = f"teams/{api.post('orgs/team/teams', json=fields).json()['id']}"
        api.put(f"{team}/members/{user}")
        return team

    # A reader opens one through AGit, and one from the bot's branch.
    api.put(f"{REPO}/collaborators/reader", json={"permission": "read"})
    readers = gitea.token("reader", "write:repository")
    reader, url = gitea.client(readers), f"{gitea.url}/team/trainer.git".replace("://", f"://reader:{readers}@")
    person.switch("fixgraph/main")
    person.git("push", "-q", url, "HEAD:refs/for/main/topic")
    reader.post(f"{REPO}/pulls", json={"head": "fixgraph/main", "base": "main", "title": "Mine"})
    agit = reader.patch(f"{REPO}/pulls/5", json={"body": "<!-- fixgraph:2 AAAA -->", "state": "closed"}).json()
    reader.patch(f"{REPO}/pulls/6", json={"body": marker_for("squash"), "state": "closed"})
    assert agit["head"]["repo_id"] == agit["base"]["repo_id"]
    assert (declines("bot"), declines("owner")) == ([1], [1])

    # The bot's own count if it writes through a team, also after a change of token. A reading team's do not.
    join_a_team("bot", "write")
    assert declines("owner") == [1]
    reading_team = join_a_team("reader", "read")
    assert declines("bot") == [1]

    # Another job's counts, from a token whose user the bot may not ask about.
    api.delete(reading_team)
    person.git("push", "-q", person.url, "HEAD:refs/heads/another")
    api.post(f"{REPO}/pulls", json={"head": "another", "base": "main", "title": "Fix", "body": marker_for("other")})
    api.patch(f"{REPO}/pulls/7", json={"state": "closed"})
    assert declines("bot") == [1, 7]
