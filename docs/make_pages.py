"""Writes a page for each rule from its fixtures, so that every example is a tested one, and the manual's tables
of rules and checks.
"""

import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from codemods.rules import Rule, all_rules
from verifier.checks import all_checks

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
PAGES = ROOT / "fixgraph" / "rule_pages"  # in the package, for `fixgraph explain`
RULES, CHECKS = ROOT / "docs" / "rules.md", ROOT / "docs" / "verification.md"
RULE_COLUMNS = "Rule", "The fault and its fix", "Does [`check`](check.md) find it without a run?"
KEYS = ("what", "why", "declines", "check", "examples")  # of a rule.toml


def pages() -> dict[Path, str]:
    """The text that each generated file should have."""
    rules = list(all_rules().values())
    rule_pages = {PAGES / f"{rule.NAME}.md": "\n\n".join(_sections(rule)) + "\n" for rule in rules}
    checks = ((check.NAME, check.__doc__ or "") for check in all_checks())
    return rule_pages | {
        RULES: _with_table(RULES, "rules", RULE_COLUMNS, map(_row, rules)),
        CHECKS: _with_table(CHECKS, "checks", ("Check", "What must hold"), checks),
    }


def _texts(rule: Rule) -> dict[str, Any]:
    file = FIXTURES / rule.NAME / "rule.toml"
    texts = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
    if missing := [key for key in KEYS if key not in texts]:
        raise SystemExit(f"{file} must have {', '.join(missing)}; see fixtures/README.md")
    return texts


def _with_table(page: Path, name: str, head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The page as it is, with a new table between its two markers."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    if end not in rest:
        raise SystemExit(f"{page} must have {start} and then {end}")
    cells = ((" ".join(text.split()).replace("|", r"\|") for text in row) for row in (head, ["---"] * len(head), *rows))
    return "\n".join([before + start, *(f"| {' | '.join(row)} |" for row in cells), rest[rest.index(end) :]])


def _row(rule: Rule) -> tuple[str, str, str]:
    link = f"[{rule.CODE} {rule.NAME}](../fixgraph/rule_pages/{rule.NAME}.md)"
    return link, (rule.__doc__ or "").partition("\n\n")[0], _texts(rule)["check"]


def _sections(rule: Rule) -> Iterator[str]:
    folder, texts = FIXTURES / rule.NAME, _texts(rule)
    examples = {folder / name: caption for name, caption in texts["examples"].items()}
    if set(examples) != {script.parent for script in folder.glob("*/train.py")}:
        raise SystemExit(f"{folder / 'rule.toml'} must have one line under [examples] for each fixture")
    repaired = [example for example in examples if (example / "expected.diff").exists()]
    declined = [example for example in examples if (example / "declined.txt").exists()]
    found = [example for example in examples if (example / "found.txt").exists() and example not in repaired + declined]

    def described(example: Path) -> str:
        return f"[{example.name}](../../fixtures/{rule.NAME}/{example.name}): {examples[example]}"

    yield f"<!-- Made by `make docs` from fixtures/{rule.NAME}. -->\n# {rule.CODE} {rule.NAME}"
    yield from (texts["what"].strip(), "## Why", texts["why"].strip())
    yield from ["## Before and after"] * bool(repaired)
    for example in repaired:
        yield from (described(example), f"```diff\n{_hunks(example / 'expected.diff')}\n```")
    yield from ["## What `check` reports", *map(described, found)] * bool(found)
    yield from ("## When it declines", texts["declines"].strip())
    yield from ["The tests have a program for each of these cases:"] * bool(declined)
    yield from ["\n".join(f"- {described(example)}" for example in declined)] * bool(declined)
    yield "## What it leaves alone"
    yield from (described(example) for example in examples if example not in (*repaired, *declined, *found))


def _hunks(diff: Path) -> str:
    """The changed lines, with one line around them."""
    lines = [
        line
        for line in diff.read_text("utf-8").splitlines()
        if not line.startswith(("--- ", "+++ ", "diff ", "index "))
    ]
    changed = {index for index, line in enumerate(lines) if line.startswith(("+", "-"))}
    shown: list[str] = []
    for index, line in enumerate(lines):
        if changed & {index - 1, index, index + 1} and not line.startswith("@@"):
            shown.append(line.rstrip())
        elif shown and shown[-1] != " ..." and index < max(changed):
            shown.append(" ...")
    return "\n".join(shown).strip("\n")


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
