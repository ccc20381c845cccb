"""Writes one page for each rule from its fixtures, so that every example on it is a tested one."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from codemods.rules import Rule, all_rules

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
PAGES = ROOT / "fixgraph" / "rule_pages"  # in the package, for `fixgraph explain`


def pages() -> dict[Path, str]:
    return {PAGES / f"{rule.NAME}.md": "\n\n".join(_sections(rule)) + "\n" for rule in all_rules().values()}


def _sections(rule: Rule) -> Iterator[str]:
    folder = FIXTURES / rule.NAME
    texts = tomllib.loads((folder / "rule.toml").read_text("utf-8"))
    examples = {folder / name: caption for name, caption in texts["examples"].items()}
    if set(examples) != {script.parent for script in folder.glob("*/train.py")}:
        raise SystemExit(f"{folder / 'rule.toml'} must have one line under [examples] for each fixture")
    mended = [example for example in examples if (example / "expected.diff").exists()]
    declined = [example for example in examples if (example / "declined.txt").exists()]

    def described(example: Path) -> str:
        return f"[{example.name}](../../fixtures/{rule.NAME}/{example.name}): {examples[example]}"

    yield f"<!-- Made by `make docs` from fixtures/{rule.NAME}. -->\n# {rule.CODE} {rule.NAME}"
    yield from (texts["what"].strip(), "## Why", texts["why"].strip())
    yield from ["## Before and after"] * bool(mended)
    for example in mended:
        yield from (described(example), f"```diff\n{_hunks(example / 'expected.diff')}\n```")
    yield from ("## When it declines", texts["declines"].strip())
    yield from ["\n".join(f"- {described(example)}" for example in declined)] * bool(declined)
    yield "## What it leaves alone"
    yield from (described(example) for example in examples if example not in (*mended, *declined))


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
