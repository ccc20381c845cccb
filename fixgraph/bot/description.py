"""The pull request's title and body: all that a reviewer needs to merge it without running anything."""

import contextlib
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from codemods.rules import all_rules
from fixgraph.bot.added_text import AddedText, added_to
from fixgraph.bot.forges.forge import Pull
from fixgraph.bot.markdown import block, bullets, code, prose, shell, table
from fixgraph.bot.marker import FindingKey, Marker
from fixgraph.bot.proposal import Proposal
from fixgraph.project.files import shown
from fixgraph.report import sentences, text_format
from fixgraph.report.model import Result
from fixgraph.report.rule_text import why
from fixgraph.version import __version__
from verifier.plural import counted

MOST_BYTES = 62_000  # GitHub takes 65,536 characters, and closing adds a few
OWN_TITLE = re.compile(r"Fix ([a-z]+(-[a-z]+)+|\d+ autograd faults) in (\w+\.(py|ipynb)|\d+ files?)")
UNTESTED = "Branches of the code that did not run, and whatever only other data or settings bring out."
FOOT = (
    "Close this pull request to decline these fixes; fixgraph does not propose them again. "
    "Push a commit to its branch, and fixgraph leaves both alone."
)


def title(proposal: Proposal, old: str = "") -> str:
    """What a person has made of the old one stays, such as a `WIP: ` before it."""
    return OWN_TITLE.sub(_summary(proposal), old, count=1) if old else _summary(proposal)


def _summary(proposal: Proposal) -> str:
    """A title and a commit message have no way to quote, so they take only a plain file name."""
    keys = list(map(proposal.key, proposal.fixes))
    what = all_rules()[keys[0].rule].NAME if len(keys) == 1 else counted(len(keys), "autograd fault")
    names = [PurePosixPath(path).name for path in {key.path for key in keys}]
    is_plain = len(names) == 1 and re.fullmatch(r"[A-Za-z]\w{0,60}\.(py|ipynb)", names[0], re.ASCII)
    return f"Fix {what} in {names[0] if is_plain else counted(len(names), 'file')}"


def commit_message(proposal: Proposal) -> str:
    """It has no figure from the runs, so that the same fix is the same commit."""
    faults = dict.fromkeys(sentences.title(result.finding) for result in proposal.fixes)
    return f"{title(proposal)}\n\nfixgraph ran the program before and after its edits for:\n\n{bullets(faults)}"


def body(proposal: Proposal, base: str, declined: Mapping[FindingKey, Pull], marker: Marker, old: str) -> str:
    """Too long a one tells fewer fixes in full, and shortens its lists. What people added is never cut."""
    with contextlib.chdir(proposal.base_run.worktree.top):  # a reviewer reads paths from there
        return _fitted(proposal, base, declined, marker, added_to(old))


def _fitted(
    proposal: Proposal, base: str, declined: Mapping[FindingKey, Pull], marker: Marker, added: AddedText
) -> str:
    stories = [_fix_in_full(proposal, number, result) for number, result in enumerate(proposal.fixes, 1)]
    in_full, listed = len(stories), len(proposal.report.results) + len(proposal.report.notes) + 20
    while True:
        parts = _parts(proposal, base, declined, stories[:in_full], listed)
        whole = added.around("\n\n".join(map(proposal.base_run.portable, parts)), marker)
        if len(whole.encode()) <= MOST_BYTES or not (in_full or listed):
            return whole
        in_full, listed = max(in_full * 3 // 4, int(listed > 0)), listed * 3 // 4


def _parts(
    proposal: Proposal, base: str, declined: Mapping[FindingKey, Pull], stories: list[str], most: int
) -> Iterator[str]:
    def section(heading: str, items: list[str], lead: str = "") -> list[str]:
        more = [f"{len(items) - most} more, which the command below prints"] * (len(items) > most)
        return [*filter(None, [f"## {heading}", lead, bullets(items[:most] + more)])] if items else []

    report, fixes = proposal.report, proposal.fixes
    yield (
        f"fixgraph ran {code(base)} at {proposal.base[:12]} and met {counted(len(fixes), 'autograd fault')} that this "
        "pull request fixes. It then ran the edited code, and compared the runs."
    )
    if proposal.omitted:
        yield (
            "**These edits are not enough by themselves.** The verified runs also had the edits listed under "
            '"Left out". Those faults stay, and "Reproduce it" prints their edits too.'
        )
    yield table(("Run", ""), *_facts(proposal))
    yield from stories
    briefly = [f"{_place(proposal, result)}. {prose(sentences.outcome(result))}" for result in fixes[len(stories) :]]
    yield from section("Further fixes", briefly, "There is no room for their checks.")
    omitted = [f"#{declined[proposal.key(result)].number}: {_place(proposal, result)}" for result in proposal.omitted]
    yield from section("Left out", omitted, "Somebody has closed the pull request that had these fixes.")
    unfixed = [_unfixed(proposal, result) for result in proposal.unfixed]
    yield from section("Not fixed", unfixed, "fixgraph found these too, but declined to edit them.")
    remarks = [_sentence(remark) for remark in (*report.errors, *report.notes)]
    yield from section("What was not shown", [*remarks, UNTESTED])
    yield "## Reproduce it"
    yield shell([f"git switch --detach {proposal.base}", proposal.base_run.to_repeat[:4000]])
    yield f"---\n\n{FOOT}"


def _sentence(remark: str) -> str:
    return prose(re.sub(r"^[a-z](?=[a-z]* )", lambda first: first[0].upper(), remark)).rstrip(".") + "."


def _facts(proposal: Proposal) -> Iterator[tuple[str, str]]:
    report = proposal.report
    assert report.run
    trained = [tried.command for tried in report.tried if tried.outcome == "trained"]
    commands = trained if len(trained) > 1 else [*filter(None, [proposal.base_run.command(report)])]
    yield "Command", ", ".join(map(code, commands)) or "none: each module was trained in a harness"
    yield "Device", ", ".join(map(code, report.run.devices)) + f", {report.run.ranks} ranks" * (report.run.ranks > 1)
    yield "torch", code(report.run.lead.torch_version)
    yield "Steps", str(report.run.lead.steps)
    yield "fixgraph", code(__version__)


def _place(proposal: Proposal, result: Result) -> str:
    position = str(proposal.report.position(result.finding.at.place))
    return f"{sentences.title(result.finding)} at {code(position)}: {prose(sentences.message(result.finding))}"


def _unfixed(proposal: Proposal, result: Result) -> str:
    choices = [f"\n  - Choice: {prose(sentences.choice_in_words(choice))}" for choice in result.choices]
    return f"{_place(proposal, result)}. {_sentence(sentences.outcome(result))}{''.join(choices)}"


def _fix_in_full(proposal: Proposal, number: int, result: Result) -> str:
    report, finding = proposal.report, result.finding
    parts = [
        f"## {number}. {sentences.title(finding)} at {code(str(report.position(finding.at.place)))}",
        _sentence(sentences.message(finding)),
        block("\n".join(line.plain for line in text_format.story(report, finding))),
    ]
    for hunk in result.rewrite.hunks() if result.rewrite else ():
        heading = (
            f"@@ {shlex.quote(shown(hunk.path))}{f', cell {hunk.cell}' * bool(hunk.cell)}, line {hunk.rows[0].line}"
        )
        parts.append(block("\n".join([heading, *(row.sign + row.text for row in hunk.rows)]), "diff"))
    parts += [f"**Why this edit.** {why(all_rules()[finding.rule])}", bullets(map(_sentence, result.notes))]
    parts.append(f"**Verified** {prose(result.detail)}.")
    if result.harness:
        parts.append(f"The evidence is from a harness: {prose(sentences.harness_in_words(result.harness))}")
    rows = ((check.name, check.outcome.value, prose(check.evidence)) for check in result.checks)
    return "\n\n".join(filter(None, [*parts, table(("Check", "Outcome", "Evidence"), *rows)]))
