"""Tells what people have added to a description from what the bot wrote. Whatever is in doubt is theirs."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from fixgraph.bot.marker import LINE, Marker

MOST_CHARACTERS = 65_536  # that GitHub takes
START = "<!-- fixgraph rewrites its own text from here on, and keeps yours. -->"
FIRST_START = "<!-- fixgraph rewrites this text down to its last hidden line. Write above or below it. -->"
STARTS = (START, FIRST_START)
DIGESTS = re.compile(r"<!-- fixgraph wrote ([0-9a-f ]*) -->")
HIDDEN = re.compile("|".join([*map(re.escape, STARTS), DIGESTS.pattern, LINE.pattern]), re.MULTILINE)
FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")
NOTICE = re.compile(
    r"\*\*Closed by fixgraph:\*\* (a run of [0-9a-f]+ shows nothing for it to fix|it is a duplicate of #\d+)\.(\r?\n)*"
)


@dataclass(frozen=True)
class AddedText:
    above: str
    below: str  # and what stood amid the bot's text

    def around(self, own: str, marker: Marker) -> str:
        """The digests have a line to themselves, so they outlast the deletion of either other hidden line."""
        digests = f"<!-- fixgraph wrote {' '.join(map(_digest, _paragraphs(own)))} -->"
        return "\n\n".join(filter(None, [self.above, START, own, digests, marker.line, self.below]))


def added_to(body: str) -> AddedText:
    body = NOTICE.sub("", body.replace("\r\n", "\n"), count=1)
    parts = list(_parts(body))
    own = _own(parts, DIGESTS.findall(body))
    place = min(own or [index for index, part in enumerate(parts) if part in STARTS], default=0)
    theirs = [(index, part) for index, part in enumerate(parts) if index not in own and not HIDDEN.fullmatch(part)]
    return AddedText(
        above=_joined([part for index, part in theirs if index < place]),
        below=_joined([part for index, part in theirs if index >= place]),
    )


def withdrawn(body: str, marker: Marker | None, reason: str) -> str:
    """The description of one that the bot closes. If room is short, only the bot's own lines give way."""
    text = NOTICE.sub("", body, count=1)
    bare = LINE.sub("", text).rstrip()
    marked = f"{bare}\n\n{replace(marker, withdrawn=True).line}" if marker else bare
    choices = f"**Closed by fixgraph:** {reason}.\n\n{marked}", marked
    return next((choice for choice in choices if len(choice) <= MOST_CHARACTERS), bare)


def _own(parts: Sequence[str], records: Sequence[str]) -> set[int]:
    """Matched in order and once each, so that a paragraph which somebody has copied is theirs."""
    if not records:
        return set(own_paragraphs([part.strip() for part in parts]))
    digests, own = list(map(_digest, parts)), set[int]()
    for record in records:
        left = ["" if index in own else digest for index, digest in enumerate(digests)]
        for _, first, size in SequenceMatcher(None, record.split(), left, autojunk=False).get_matching_blocks():
            own.update(range(first, first + size))
    return own


def _parts(body: str) -> Iterator[str]:
    """Paragraphs and hidden lines."""
    end = 0
    for hidden in HIDDEN.finditer(body):
        yield from _paragraphs(body[end : hidden.start()])
        yield hidden[0]
        end = hidden.end()
    yield from _paragraphs(body[end:])


def _paragraphs(text: str) -> list[str]:
    """The paragraphs, with their blank lines. A code block is never split, as half of one would be live markup."""
    paragraphs, fence, is_over = list[str](), "", True
    for line in text.split("\n"):
        if is_over and line.strip():
            paragraphs.append("")
        if paragraphs:
            paragraphs[-1] += line + "\n"
        if found := FENCE.match(line):
            is_closing = found[1].startswith(fence) and line.strip() == found[1]
            fence = found[1] if not fence else "" if is_closing else fence
        is_over = not (fence or line.strip())
    return paragraphs


def _digest(paragraph: str) -> str:
    """Editors change line ends and trailing spaces."""
    return hashlib.sha256(ascii(paragraph.split()).encode()).hexdigest()[:8]


def _joined(paragraphs: Sequence[str]) -> str:
    return "".join(text if text.endswith("\n\n") else text + "\n" for text in paragraphs).rstrip("\n")


# Forges hold descriptions that have no digests. In those, the bot's paragraphs are known by their form.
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
    if FIRST_START not in paragraphs:
        return
    for index in range(paragraphs.index(FIRST_START) + 1, len(paragraphs)):
        before, text, after = [*paragraphs[index - 1 : index + 2], ""][:3]
        is_message = re.fullmatch(HEADING, before) and "\n" not in text and re.match("`{3,}text\n", after)
        is_list = re.fullmatch(BEFORE_A_LIST, before) and re.fullmatch(r"( *- .*\n)+", text + "\n")
        is_foot = text == FOOT or (text, after) == ("---", FOOT)
        if is_message or is_list or is_foot or re.fullmatch("|".join(FORMS), text):
            yield index
        if text == FOOT:
            return
