"""Looking at fixes before they are written: the dry run, the questions and the page."""

import os
import re
import textwrap
from html.parser import HTMLParser

import pexpect
import pytest
from support import BROKEN, FIXGRAPH, GATE_LAYER, MENDED, contents, git_apply

TWO_FAULTS = BROKEN.replace("    gate.square()", "    gate = gate.exp()\n    gate *= 2\n    gate.square()")
HOSTILE = "  # [bold red]x[/] [/nothing] </pre><script>alert(1)</script> \x1b[2J \x1b]0;title\x07 ##[error]"


def plain(screen):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", screen)


def test_a_dry_run_on_a_terminal_shows_a_coloured_diff_with_story_and_evidence(bench):
    before = contents(bench.holding(train=BROKEN))

    done = bench.on_a_terminal("apply", "--dry-run", ".")

    assert (done.returncode, contents(bench.folder)) == (0, before)
    assert "\x1b[31m-    gate += torch.rand(4)\x1b[0m" in done.stdout
    assert "\x1b[32m+    gate = gate + torch.rand(4)\x1b[0m" in done.stdout
    assert re.search(r"(?s)saved here.*overwritten here.*\+    gate.*verified on cpu", plain(done.stdout))


def test_no_color_is_obeyed(bench, monkeypatch):
    bench.holding(layers=GATE_LAYER)
    coloured = bench.on_a_terminal("check").stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert bench.on_a_terminal("check").stdout == plain(coloured) != coloured


def test_the_users_code_is_no_markup_on_a_terminal(bench):
    bench.holding(**{"[red]a": GATE_LAYER.replace("gate *= 2", "gate *= 2" + HOSTILE)})

    screen = bench.on_a_terminal("apply", "--dry-run", "--no-verify", ".").stdout

    assert "--> [red]a.py:" in plain(screen)
    assert "# [bold red]x[/] [/nothing]" in screen
    assert not any(control in screen for control in ("\x1b[2J", "\x1b]", "\x07"))


@pytest.mark.parametrize("name", ["my modèle", 'a "b"\tc'])
@pytest.mark.parametrize(("newline", "ending"), [("\n", ""), ("\r\n", ""), ("\r\n", "\n")])
def test_piped_it_prints_exactly_a_patch(name, newline, ending, bench):
    text = (textwrap.dedent(GATE_LAYER).rstrip() + ending).replace("\n", newline)
    (file := bench.clear() / f"{name}.py").write_bytes(text.encode())

    done = bench.fixgraph("apply", "--dry-run", "--no-verify", ".")
    git_apply(done.stdout, bench.folder)

    assert (done.stdout[:4], "FG301" in done.stderr) == (b"--- ", True)
    assert file.read_bytes() == text.replace("gate *= 2", "gate = gate * 2").encode()


def test_each_fix_is_asked_about_and_the_set_is_verified_as_a_whole(bench):
    script = bench.holding(train=TWO_FAULTS) / "train.py"
    environment = os.environ | {"TERM": "xterm"}

    with pexpect.spawn(FIXGRAPH, ["apply", "-i", "train.py"], cwd=bench.folder, env=environment, timeout=300) as child:
        for expected, answer in (("gate = gate + torch", "what?"), ("", "y"), ("gate = gate * 2", "YES")):
            child.expect_exact(expected)
            child.expect_exact("Keep this fix? [y]es, [n]o, [q]uit: ")
            assert script.read_text() == TWO_FAULTS
            child.sendline(answer)
        child.expect(pexpect.EOF)

    assert child.before.count(b"10 steps now with both edits") == 2
    assert (child.exitstatus, script.read_text()) == (0, TWO_FAULTS.replace("+=", "= gate +").replace("*=", "= gate *"))


@pytest.mark.parametrize("typed", ["y\nn\n", "q\n", "\x04"], ids=["yes, no", "quit", "Ctrl-D"])
def test_a_part_that_still_crashes_is_not_written(typed, bench):
    before = contents(bench.holding(train=TWO_FAULTS))

    done = bench.on_a_terminal("apply", "--interactive", "train.py", typed=typed)

    assert (done.returncode, contents(bench.folder)) == (1, before)
    assert "you said no to its edit" in done.stdout


@pytest.mark.parametrize(("typed", "fixed"), [("n\ny\n", ["b.py"]), ("y\nq\n", ["a.py"])])
def test_of_fixes_that_stand_alone_only_the_chosen_are_written(typed, fixed, bench):
    before = contents(bench.holding(a=GATE_LAYER, b=GATE_LAYER.replace("Gate", "Other")))

    done = bench.on_a_terminal("apply", "--interactive", ".", "--no-verify", typed=typed)

    assert done.returncode == 1
    assert [str(path) for path, data in contents(bench.folder).items() if data != before[path]] == fixed


def test_a_no_holds_for_a_fix_from_a_harness(bench):
    folder = bench.holding(a=GATE_LAYER, b=GATE_LAYER.replace("Gate", "Other"))

    done = bench.on_a_terminal("apply", "--interactive", "a.py", "b.py", typed="n\ny\n")

    assert (done.returncode, done.stdout.count("Keep this fix?")) == (1, 2)
    assert ["gate *= 2" in (folder / name).read_text() for name in ("a.py", "b.py")] == [True, False]


@pytest.mark.parametrize(
    ("fixture", "key", "edit"),
    [
        ("state-outlives-batch/learned-seed", 2, "    grid = grid.detach()\n"),
        ("value-made-once/regression-target", 1, "    target = (r + 0.9 * V(s2)).detach()\n"),
        ("value-made-once/regression-target", 2, "        target = r + 0.9 * V(s2)\n"),
        ("loss-not-restarted/baseline-beside-the-lists", 1, "    reward_history = []\n"),
        ("update-before-backward/shared-encoder", 1, "    code_2 = E(cells)\n"),
        ("losses-share-graph/counted-twice", 2, "    a.backward(retain_graph=True)\n"),
        ("weights-written-with-graph/noise-in-the-forward", 1, "        with torch.no_grad():\n"),
    ],
)
def test_the_authors_choice_is_offered_verified_and_written(fixture, key, edit, bench):
    script = bench.take(fixture) / "train.py"
    assert edit not in script.read_text()

    done = bench.on_a_terminal("apply", "--interactive", "train.py", typed=f"{key}\ny\nq\n")

    assert re.search(r"(?s)Make a choice\?.*verified on cpu.*you chose.*Keep this fix\?", plain(done.stdout))
    assert (done.returncode, edit in script.read_text()) == (0, True)


def test_questions_need_a_terminal(bench):
    bench.holding(train=BROKEN)
    done = bench.fixgraph("apply", "--interactive", ".")
    assert (done.returncode, "--interactive needs a terminal" in done.stderr) == (2, True)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def heights(self, series):
        """In each plot. They grow downwards."""
        lines = (given["points"] for tag, given in self.tags if (tag, given.get("class")) == ("polyline", series))
        return [[float(point.split(",")[1]) for point in line.split()] for line in lines]


def test_the_page_has_the_diff_the_checks_and_the_plots_and_needs_nothing_else(bench, tmp_path):
    line = "    total = total + loss"
    leaking = MENDED.replace("for step", "total = 0\nfor step").replace("gate.square().sum()", "(loss := gate.sum())")
    before = contents(bench.holding(train=leaking + line + HOSTILE + "\n"))

    done = bench.fixgraph("apply", ".", "--dry-run", "--html", tmp_path / "review.html")

    page = Page(tmp_path / "review.html")
    assert (done.returncode, contents(bench.folder)) == (0, before)
    assert any(text.startswith(f"+{line}.detach()") and "<script>alert(1)</script>" in text for text in page.texts)
    assert {"steady", "held", "Loss", "Live graph size, in nodes"} <= set(page.texts)
    assert not [tag for tag, given in page.tags if tag in ("script", "link", "img") or {"src", "href"} & set(given)]
    (loss_before, size_before), (loss_after, size_after) = page.heights("before"), page.heights("after")
    assert (loss_before, len(set(loss_after))) == (loss_after, 10)
    assert size_before == sorted(set(size_before), reverse=True)
    assert len(set(size_after[1:])) == 1


@pytest.mark.parametrize(("file", "cause"), [("train.py", "ends in .html"), ("missing/a.html", "cannot write there")])
def test_a_page_that_cannot_be_saved_is_refused_before_the_runs(file, cause, bench):
    before = contents(bench.holding(train=BROKEN))

    done = bench.fixgraph("apply", "--html", file, ".")

    assert (done.returncode, contents(bench.folder)) == (2, before)
    assert done.stderr.startswith(f"error: --html {file}") and cause in done.stderr


@pytest.mark.parametrize(("typed", "edited"), [("1", "x = x / x.norm(dim=1"), ("2", "x /= x.clone().norm(dim=1")])
def test_either_reading_of_a_write_to_an_argument_can_be_chosen(typed, edited, bench):
    script = bench.take("saved-tensor-overwritten/argument-changed-by-the-way") / "train.py"

    done = bench.on_a_terminal("apply", ".", "--interactive", typed=f"{typed}\ny\n")

    assert (done.returncode, edited in script.read_text()) == (0, True)
