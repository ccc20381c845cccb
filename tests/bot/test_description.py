import random
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from support import GATE_LAYER
from team import TRAIN, layers, pull_with

from fixgraph import FixgraphError
from fixgraph.bot import markdown
from fixgraph.bot.added_text import AddedText, added_to
from fixgraph.bot.base_run import BaseRun
from fixgraph.bot.marker import FindingKey, FixedFault, Marker, marker_of

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *("@octocat", "@acme/all", "#12", "GH-3", "https://x.test", "www.x.test", "a@x.test", ":tada:", "$x$", "&commat;a"),
    *(
        "<img src=x>",
        "<!--",
        "![a](b)",
        "[a]",
        "**",
        "_a_",
        "~~",
        "`",
        "``",
        "```",
        "\\",
        "|",
        "\n",
        "\r",
        "\n\n# ",
        " ",
    ),
    *("word", "(", ")", '"', ".", "'s", "\x1b[31m", "\u2028"),
]
UNREACHED = GATE_LAYER.replace("super().__init__(4, 4)", "raise OSError('ask @octocat about #7')")


def outside_code(text):
    """The kinds of markup, and the plain text, in which a forge looks for mentions and links."""
    tokens = [inner for token in MARKDOWN.parse(text) for inner in token.children or [token]]
    plain = " ".join(token.content for token in tokens if token.type == "text")
    return [token.type for token in tokens if token.type not in ("text", "code_inline")], plain


@pytest.mark.parametrize(
    "placed",
    [
        lambda text: f"Lead {markdown.prose(text)} and {markdown.code(text)} end",
        lambda text: markdown.table(("a", "b"), ("x " + markdown.prose(text), markdown.code(text))) + "\n\nend",
        lambda text: markdown.block(text) + "\n\n" + markdown.shell([text]) + "\n\nend",
    ],
    ids=["sentence", "table", "block"],
)
def test_any_text_stays_text(placed):
    chance, harmless = random.Random(0), outside_code(placed("word"))[0]
    for _ in range(2000):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 8)))
        markup, plain = outside_code(placed(text))
        assert (markup, re.findall(r"[@#$<|]|://|www\.|GH-|:\w+:", plain), plain[-3:]) == (harmless, [], "end"), text


def test_it_tells_a_reviewer_all_and_mentions_nobody(bot, github, person):
    person.git("rm", "-q", "train.py", "layers.py")
    gate = "opened += 1  # ``` @octocat <img src=x> closes #7"
    person.push(**{"@acme|x/train": TRAIN, "@acme|x/layers": layers(gate), "unused": UNREACHED})

    assert bot("--", "python", "@acme|x/train.py", "`@octocat`") == (1, "opened", 1)

    body = github.pulls[0]["body"]
    run, [fixed, _] = bot.report["run"], bot.report["findings"]
    for fact in [
        "## 1. FG301 saved-tensor-overwritten at `@acme|x/layers.py:3:5`",
        "\n+    opened = opened + 1  # ```",
        "**Why this edit.** An in-place write changes a tensor that backward needs.",
        f"| Device | `cpu` |\n| torch | `{run['torch']}` |\n| Steps | 4 |",
        *(f"| {check['name']} | {check['outcome']} | " for check in fixed["checks"]),
        "## Not fixed\n\nfixgraph found these too, but declined to edit them.\n\n- FG301 ",
        "## What was not shown\n\n- Steps after step 4 were not run",
        f"git switch --detach {github.git('rev-parse', 'main')}\nfixgraph apply --dry-run . --steps=4 -- python '@acme",
    ]:
        assert fact in body
    assert added_to(body) == AddedText("", "")
    markup, plain = outside_code(body)
    assert (re.findall("[@#]", plain), markup.count("html_block"), "html_inline" in markup) == ([], 3, False)
    assert "@" not in github.git("log", "-1", "--format=%B", "fixgraph/main") + github.pulls[0]["title"]
    assert github.git("diff", "--shortstat", "main", "fixgraph/main").endswith("1 insertion(+), 1 deletion(-)")


def test_hundreds_of_findings_fit_the_limit(bot, github, monkeypatch):
    run = BaseRun.run

    def with_many(base_run):
        report = run(base_run)
        report.results = [replace(report.results[0], notes=("漢" * 5000,))] * 200
        report.notes += ["a long note " * 100] * 100
        return report

    monkeypatch.setattr(BaseRun, "run", with_many)
    assert bot() == (0, "opened", 1)
    body = github.pulls[0]["body"]
    assert len(body.encode()) < 65_536
    assert re.search(r"## 1\. .*\| replay \| held .*- \d+ more, which .*## Reproduce it", body, re.DOTALL)
    assert len(marker_of(pull_with(body)).fixes) == 200
    assert added_to(body) == AddedText("", "")


def test_a_marker_of_format_1_is_read():
    stored = (
        "<!-- fixgraph:1 eJwtjksOwjAMRK8SeU1LERvEgiU9BKpQaBwaoEmUj0JU9e7YFSv7jT1jLzC6eTYJzgLGTmtE2AnQ5ouRpNsCb6zcw"
        "LU/dgeeSdE0l/1HVgyx9ZWlXiZstQtFBgUDCTGhJ9eJWmfvT58JUshIPMlgMXL4ZoOV97Pli4pF6+z2wss9GLkQFZMmFWSx/6D1B7mvN6"
        "c= -->"
    )
    seen = FixedFault(FindingKey("FG301", "a -->/layers.py", "Gate.forward"), 8, True, "Gate")
    assert marker_of(pull_with(f"Text\r\n{stored}\r\n")) == Marker("c0ffee", (seen,), "none", "job", withdrawn=True)


@pytest.mark.parametrize(("line", "message"), [("2 AAAA", "a later release"), ("1 AAAA", "has a damaged")])
def test_a_marker_that_cannot_be_read_is_an_error(line, message):
    with pytest.raises(FixgraphError, match=f"https://x.test/1 .*{message}"):
        marker_of(pull_with(f"<!-- fixgraph:{line} -->"))
