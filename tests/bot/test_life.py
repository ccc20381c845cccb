"""What the bot does to a pull request, run after run, on a server that follows GitHub's documentation."""

import pytest
from github_server import REPO
from team import BROKEN_SQUASH, SOUND_GATE, TRAIN, layers

from fixgraph.bot.added_text import AddedText, added_to
from fixgraph.commands import pr

BRANCH = "fixgraph/main"
LATE = TRAIN.replace("gate(weight) +", "(gate(weight) if step == 7 else weight) +")


def test_it_opens_one_and_leaves_the_checkout_as_it_was(bot, github):
    bot.checkout.git("switch", "-qc", "experiment")
    (bot.checkout.folder / "layers.py").write_text(layers(SOUND_GATE))
    bot.checkout.git("add", "layers.py")
    (bot.checkout.folder / "train.py").write_text("half typed(")
    before = bot.checkout.state()

    assert bot("--label", "bug", "--label", "autograd", "--draft") == (0, "opened", 1)

    [pull] = github.pulls
    assert (pull["head"]["ref"], pull["base"]["ref"], pull["draft"]) == (BRANCH, "main", True)
    assert pull["labels"] == [{"name": "bug"}, {"name": "autograd"}]
    assert github.git("show", f"{BRANCH}:layers.py") == layers(SOUND_GATE).strip()
    assert github.git("diff", "--name-only", "main", BRANCH) == "layers.py"
    assert bot.checkout.state() == before


def test_only_a_changed_patch_is_pushed(bot, github, person):
    assert bot() == (0, "opened", 1)
    changes, tip = github.changes, github.git("rev-parse", BRANCH)

    assert bot() == (0, "unchanged", 1)
    person.push(layers=layers() + "\n\nSCALE = 2\n", notes="")
    assert bot() == (0, "unchanged", 1)
    assert (github.changes, github.git("rev-parse", BRANCH)) == (changes, tip)

    [pull] = github.pulls
    pull |= {"title": f"[JOB-1] {pull['title']}", "body": f"Wait for me.\r\n\r\n{pull['body']}\r\nReally."}
    person.push(layers=layers(squash=BROKEN_SQUASH))

    def while_somebody_types(usual):
        pull["body"] += " Truly."
        return usual()

    github.trouble("POST .*/git-receive-pack", while_somebody_types)
    assert bot() == (0, "updated", 1)
    assert github.git("show", f"{BRANCH}:layers.py") == layers(SOUND_GATE).strip()
    assert (pull["title"], pull["body"].count("## Reproduce it")) == ("[JOB-1] Fix 2 autograd faults in layers.py", 1)
    assert (pull["body"].startswith("Wait for me.\n"), pull["body"].endswith("\nReally. Truly.")) == (True, True)

    pull["body"] = "漢" * 65_000
    changes = github.changes
    assert (bot(), github.changes) == ((0, "left-alone", 1), changes)
    assert "leaves no room for the fixes" in bot.report["pull_request"]["detail"]


def test_a_rewritten_base_takes_its_old_history_off_the_branch(bot, github, person):
    bot.checkout.git("fetch", "-q", "--unshallow", person.folder)
    person.push(password="SECRET = 1\n")
    assert bot() == (0, "opened", 1)
    person.git("push", "-qf", github.bare, "HEAD^:main")

    assert bot() == (0, "updated", 1)
    assert github.git("rev-parse", f"{BRANCH}^") == github.git("rev-parse", "main")


def test_with_nothing_to_fix_it_opens_nothing(bot, github, person):
    person.push(layers=layers(SOUND_GATE))
    assert (bot(), github.changes) == ((0, "none", None), [])


def test_a_failed_run_closes_nothing(bot, github, person):
    assert bot() == (0, "opened", 1)
    person.push(layers=layers(SOUND_GATE), train="import missing\n" + TRAIN)

    done = bot.fixgraph()

    assert (done.returncode, github.pulls[0]["state"]) == (2, "open")
    assert "Nothing to fix" not in done.stdout
    assert "was left as it is: this run did not complete" in done.stdout


def test_a_fault_that_comes_back_gets_a_new_one_after_the_bot_closed_the_old(bot, github, person):
    assert bot() == (0, "opened", 1)
    github.pulls[0]["body"] += "\r\n\r\nMine."
    person.push(layers=layers(SOUND_GATE))
    assert bot() == (0, "closed", 1)
    person.push(layers=layers())
    assert bot() == (0, "opened", 2)
    assert [(pull["state"], pull["head"]["ref"]) for pull in github.pulls] == [("closed", BRANCH), ("open", BRANCH)]

    old, new = github.pulls
    assert old["body"].startswith("**Closed by fixgraph:** a run of ")
    old["state"], new["state"] = "open", "closed"
    assert bot() == (0, "updated", 1)
    assert old["body"] == new["body"] + "\n\nMine."


def test_a_run_that_would_not_meet_the_fault_closes_nothing(bot, github, person):
    unseen = "opened = opened.contiguous()\n    opened.add_(1)"  # by `check`, for which it may be a copy
    person.push(train=LATE, layers=layers(gate=unseen), other=TRAIN.replace("gate(weight) + ", ""))
    assert bot("--steps", 10, "--", "python", "train.py") == (0, "opened", 1)

    assert bot("--", "python", "train.py")[1:] == ("left-alone", 1)
    assert "showed in step 8, and this run stopped after step 4" in bot.report["pull_request"]["detail"]
    assert bot("--steps", 10, "--", "python", "other.py")[1:] == ("left-alone", 1)
    assert "under another command" in bot.report["pull_request"]["detail"]


def test_a_fault_that_cannot_be_fixed_opens_and_closes_nothing(bot, github, person):
    assert bot() == (0, "opened", 1)
    person.push(layers=layers(gate="opened += 1  # fixgraph: ignore[FG301]"))

    assert bot() == (1, "left-alone", 1)
    assert bot("--branch", "another") == (1, "none", None)


@pytest.mark.parametrize("edit", [["--amend", "--no-edit"], ["--allow-empty", "-m", "Mine"]])
def test_a_branch_that_somebody_has_touched_is_left_alone(edit, bot, github, person):
    assert bot() == (0, "opened", 1)
    person.switch(BRANCH)
    person.git("commit", "-q", *edit)
    person.git("push", "-qf", github.bare, f"HEAD:{BRANCH}")
    theirs, changes = github.git("rev-parse", BRANCH), github.changes
    person.switch("main")
    person.push(layers=layers(SOUND_GATE))

    assert bot() == (0, "left-alone", 1)
    assert (github.git("rev-parse", BRANCH), github.changes) == (theirs, changes)


def test_a_commit_that_arrives_just_before_the_push_is_kept(bot, github, person):
    assert bot() == (0, "opened", 1)
    person.push(layers=layers(gate="opened += 2"))
    person.switch(BRANCH)

    def after_their_push(usual):
        person.push(BRANCH, notes="")
        return usual()

    github.trouble("service=git-receive-pack", after_their_push)
    assert bot() == (0, "left-alone", 1)
    assert github.git("rev-parse", BRANCH) == person.git("rev-parse", "HEAD")


def test_somebody_elses_branch_of_that_name_is_not_replaced(bot, github, person):
    theirs = person.push(BRANCH, notes="")
    assert (bot(), github.git("rev-parse", BRANCH)) == ((2, None, None), theirs)
    assert "choose another name with --branch" in bot.report["errors"][0]


def test_closing_declines_the_findings_and_reopening_undoes_it(bot, github, person):
    assert bot() == (0, "opened", 1)
    declined, tip = github.pulls[0], github.git("rev-parse", BRANCH)
    declined |= {"state": "closed", "body": "No, thanks.\r\n" + declined["body"].replace("\n", "\r\n") + "\r\nSorry."}
    person.push(layers=layers(gate="opened += 5", above="import math\n\n\n"))
    assert bot("--branch", "another") == (0, "none", None)

    person.push(layers=layers(squash=BROKEN_SQUASH))
    assert bot() == (0, "opened", 2)
    assert github.git("show", f"{BRANCH}--2:layers.py") == layers().strip()
    assert "These edits are not enough by themselves" in github.pulls[1]["body"]
    assert (declined["state"], github.git("rev-parse", BRANCH)) == ("closed", tip)
    assert bot() == (0, "unchanged", 2)

    github.pulls[1]["state"], declined["state"] = "closed", "open"
    assert bot() == (0, "updated", 1)
    merged = github.git("merge-tree", "--write-tree", "main", BRANCH)
    assert github.git("show", f"{merged}:layers.py") == layers(SOUND_GATE, BROKEN_SQUASH).strip()


def test_a_merged_one_a_forks_and_a_readers_decline_nothing(bot, github):
    assert bot() == (0, "opened", 1)
    github.pulls[0] |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z"}
    github.add_pull(BRANCH, body=github.pulls[0]["body"], fork="stranger", state="closed")
    github.add_pull(BRANCH, body=github.pulls[0]["body"], user="reader")

    assert bot() == (0, "opened", 4)
    assert github.pulls[3]["head"]["ref"] == f"{BRANCH}--2"


def test_the_next_run_completes_one_that_died_after_its_push(bot, github, person):
    github.trouble("POST .*/pulls", (401, {"message": "Bad credentials"}))
    assert (bot(), github.pulls) == ((2, None, None), [])
    tip = github.git("rev-parse", BRANCH)
    assert (bot(), github.git("rev-parse", BRANCH)) == ((0, "opened", 1), tip)

    person.push(layers=layers(gate="opened += 2"))
    github.trouble("PATCH", (401, {"message": "Bad credentials"}))
    assert bot() == (2, None, None)
    assert bot() == (0, "updated", 1)
    assert "opened = opened + 2" in github.pulls[0]["body"]


def test_a_twin_that_the_forge_let_through_is_closed(bot, github):
    def after_a_rivals(usual):
        rival = github.add_pull(BRANCH, state="closed")
        answer, rival["state"] = usual(), "open"
        answer[1]["body"] += "\nMine."
        return answer

    github.trouble("POST .*/pulls", after_a_rivals)
    assert bot() == (0, "opened", 1)
    assert [pull["state"] for pull in github.pulls] == ["open", "closed"]
    assert added_to(github.pulls[1]["body"]) == AddedText("", "Mine.")


def test_a_slow_run_does_not_close_what_a_later_one_opened(bot, github, person, monkeypatch):
    assert bot() == (0, "opened", 1)
    late_commit, late_base = github.git("rev-parse", BRANCH), github.git("rev-parse", "main")
    github.git("branch", "-D", BRANCH)
    person.push(layers=layers(SOUND_GATE))
    look_up = pr.look_up

    def after_the_later_run(*arguments):
        github.git("update-ref", "refs/heads/main", late_base)
        github.git("update-ref", f"refs/heads/{BRANCH}", late_commit)
        return look_up(*arguments)

    monkeypatch.setattr(pr, "look_up", after_the_later_run)
    assert bot() == (0, "left-alone", 1)


def test_a_run_on_a_part_of_the_code_closes_nothing(bot, person):
    assert bot() == (0, "opened", 1)
    person.push(other=TRAIN.replace("gate", "squash"), **{"notes.txt": "Unrelated."})

    assert bot("--changed-since", "HEAD~")[1:] == ("left-alone", 1)
    assert "tried only the code that has changed since HEAD~" in bot.report["pull_request"]["detail"]


def test_jobs_for_two_folders_keep_their_own(bot, github, person):
    person.git("rm", "-q", "layers.py")
    person.push(**{"layers/__init__": layers(), "tools/plot": ""})

    assert bot("layers", "--", "python", "train.py") == (0, "opened", 1)
    assert bot("tools", "--", "python", "train.py") == (1, "none", None)
    assert github.git("diff", "--name-only", "main", github.pulls[0]["head"]["ref"]) == "layers/__init__.py"


def test_a_ci_job_repairs_its_own_branch(bot, github, person, monkeypatch):
    person.push("release/1.0")
    bot.checkout.git("remote", "set-url", "origin", f"git@127.0.0.1:{REPO}.git")
    monkeypatch.setenv("GITHUB_API_URL", github.api)
    monkeypatch.setenv("GITHUB_REF", "refs/heads/release/1.0")

    assert bot() == (0, "opened", 1)
    assert (github.pulls[0]["head"]["ref"], github.pulls[0]["base"]["ref"]) == ("fixgraph/release/1.0", "release/1.0")


@pytest.mark.parametrize("has_token", [True, False])
def test_a_dry_run_prints_it_and_changes_nothing(has_token, bot, github):
    bot.token *= has_token

    done = bot.fixgraph("--dry-run")

    heading = f"Branch: {BRANCH}\nBase: main\nTitle: Fix saved-tensor-overwritten in layers.py\n\n<!-- fixgraph"
    assert (done.returncode, done.stdout.decode()[: len(heading)]) == (0, heading)
    assert (github.changes, bool(github.calls)) == ([], has_token)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--base", "trunk"], "acme/trainer has no branch `trunk`"),
        (["--branch", "main"], "--branch main is the base itself"),
        (["--branch", "a b"], "--branch a b: git takes no such name"),
        (["--repo", "trainer"], "--repo trainer: write it as OWNER/NAME"),
        (["--repo", "acme/other"], "Check --repo and --api-url"),
        (["--api-url", "example"], "--api-url: write it as"),
        (["missing"], "missing: the base branch has no such file or folder"),
        ([".."], "is in no git checkout"),
    ],
)
def test_bad_usage_is_told_before_anything_runs(flags, message, bot):
    before, done = bot.checkout.state(), bot.fixgraph(*flags)
    assert (done.returncode, message in done.stderr, "running" in done.stderr) == (2, True, False)
    assert bot.checkout.state() == before
