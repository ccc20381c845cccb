"""A person's text survives whatever is done to the description."""

import itertools
from dataclasses import replace
from pathlib import Path

import pytest
from team import pull_with

from fixgraph.bot.added_text import MOST_CHARACTERS, AddedText, added_to, withdrawn
from fixgraph.bot.marker import marker_of

STORED = Path(__file__).with_name("first_layout.md").read_text()  # as release 0.1.0 wrote it
OLD_START, *PARAGRAPHS, MARKER_LINE = STORED.split("\n\n")
OWN, MARKER = "\n\n".join(PARAGRAPHS), marker_of(pull_with(STORED))
BODY = AddedText("", "").around(OWN, MARKER)
START, *_, DIGESTS, _ = BODY.split("\n\n")
MINE = "    indented  \n\n\n- a list\n\n```text\ncode\n\n@octocat\n```\n\n---\n\n## Notes 漢"
GONE = "a run of c0ffee shows nothing for it to fix"


def closed(body):
    return withdrawn(body, marker_of(pull_with(body)), GONE)


def in_the_web_editor(body):
    return body.replace("\n", "\r\n")


@pytest.mark.parametrize("then", [str, in_the_web_editor, closed, lambda body: closed(in_the_web_editor(closed(body)))])
@pytest.mark.parametrize("body", [BODY, STORED], ids=["digests", "first layout"])
def test_text_above_amid_and_below_is_kept(body, then):
    edited = body.replace("## Reproduce it", f"{MINE}\n\n## Reproduce it")
    added = added_to(then(f"{MINE}\n{edited}Typed on."))
    assert added == AddedText(MINE, f"{MINE}\n\nTyped on.")
    assert added_to(added.around("New text.", MARKER)) == added


@pytest.mark.parametrize("body", [BODY, STORED], ids=["digests", "first layout"])
def test_a_paragraph_is_kept_at_any_place(body):
    parts = body.split("\n\n")
    for place in range(len(parts) + 1):
        added = added_to("\n\n".join([*parts[:place], "Mine.", *parts[place:]]))
        assert "Mine." in (added.above + added.below).split("\n\n")


def test_hidden_lines_may_be_deleted_repeated_and_reordered():
    for hidden in itertools.product(["", START, MARKER_LINE], repeat=3):
        for first, second, third, fourth in itertools.permutations([*hidden, DIGESTS]):
            body = "\n\n".join([first, "Above.", second, OWN, third, "Below.", fourth])
            assert added_to(body) == AddedText("Above.", "Below."), body


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (BODY.replace("| Steps | 4 |", "| Steps | 4, too few |"), PARAGRAPHS[1].replace("| 4 |", "| 4, too few |")),
        (BODY.replace("+ 1\n", "+ 1\n\n@why?\n"), PARAGRAPHS[5].replace("+ 1\n", "+ 1\n\n@why?\n")),
        (f"{BODY}\n\n{PARAGRAPHS[1]}", PARAGRAPHS[1]),
        (f"{BODY}\n\nMine.\n\n{BODY}", "Mine."),
        (BODY.replace(DIGESTS, "Mine."), f"{OWN}\n\nMine."),
        (f"Mine.\n\n{OWN}", f"Mine.\n\n{OWN}"),
        (STORED.replace(MARKER_LINE, "Mine."), "Mine."),
        (STORED.replace(OLD_START, "Mine."), f"Mine.\n\n{OWN}"),
        (f"**Closed by fixgraph:** {GONE}.\n\n{OLD_START}\n\n{OWN}\n\n\n\nMine.\n\n{MARKER_LINE}", "Mine."),
    ],
    ids=[
        "cell",
        "code",
        "copy",
        "twice",
        "no digests",
        "no lines",
        "first: no marker",
        "first: no start",
        "first: closed",
    ],
)
def test_what_is_in_doubt_is_kept(body, kept):
    assert added_to(body) == AddedText("", kept)


def test_closing_a_full_description_cuts_nothing_and_declines_nothing():
    for room in range(100):
        mine = "漢" * (MOST_CHARACTERS - len(BODY) - room)
        body = closed(BODY + mine)
        assert (len(body) <= MOST_CHARACTERS, added_to(body).below == mine) == (True, True)
        assert marker_of(pull_with(body)) in (None, replace(MARKER, withdrawn=True))
