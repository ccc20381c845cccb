"""Forges hold descriptions that have no digests. In those, the bot's paragraphs are known by their form."""

import re
from collections.abc import Iterator, Sequence

START = "<!-- fixgraph rewrites this text down to its last hidden line. Write above or below it. -->"
FOOT = (
    "Close this pull request to decline these fixes; fixgraph does not propose them again. "
    "Push a commit to its branch, and fixgraph leaves both alone."
)
HEADING = r"## \d+\. FG\d+ \S+ at `.*`"
BEFORE_A_LIST = (
    r"\*\*Why this edit\.\*\* .*|## What was not shown|There is no room for their checks\."
    r"|Somebody has closed the pull request that had these fixes\."
    r"|fixgraph found these too, but declined to edit them\."
)
FORMS = (
    HEADING,
    BEFORE_A_LIST,
    r"fixgraph ran .* It then ran the edited code, and compared the runs\.",
    r"\*\*These edits are not enough by themselves\.\*\* .* prints their edits too\.",
    r"\| (Run \| |Check \| Outcome \| Evidence) \|(\n\|.*\|)+",
    r"`{3,}(text\n *--> |diff\n@@ .*, line \d+\n|sh\ngit switch --detach )(?s:.*)```",
    r"\*\*Verified\*\* .*|The evidence is from a harness: .*",
    r"## (Further fixes|Left out|Not fixed|Reproduce it)",
)


def own_paragraphs(paragraphs: Sequence[str]) -> Iterator[int]:
    """Only after the line that warned people against writing there."""
    if START not in paragraphs:
        return
    for index in range(paragraphs.index(START) + 1, len(paragraphs)):
        before, text, after = [*paragraphs[index - 1 : index + 2], ""][:3]
        is_message = re.fullmatch(HEADING, before) and "\n" not in text and re.match("`{3,}text\n", after)
        is_list = re.fullmatch(BEFORE_A_LIST, before) and re.fullmatch(r"( *- .*\n)+", text + "\n")
        is_foot = text == FOOT or (text, after) == ("---", FOOT)
        if is_message or is_list or is_foot or re.fullmatch("|".join(FORMS), text):
            yield index
        if text == FOOT:
            return
