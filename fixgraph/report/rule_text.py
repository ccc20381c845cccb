"""What users are told about each rule. `make docs` writes the rules' pages from the fixtures."""

import re
from importlib import resources

from codemods.rules import Rule

# The fixtures are not installed.
ONLY_IN_A_CLONE = re.compile(r"<!--.*?-->\n|\[([^\]\n]+)\]\([\w./#-]+\)")


def fault(rule: Rule) -> str:
    """A rule's docstring says what is wrong, and then what is done about it."""
    return f"{(rule.__doc__ or rule.NAME).partition('. ')[0]}."


def why(rule: Rule) -> str:
    """The fault, its edit, and why the easier edits are wrong, as one line of Markdown."""
    reasons = page(rule).partition("## Why\n\n")[2].partition("\n\n")[0]
    return " ".join(f"{rule.__doc__} {reasons}".split())


def page(rule: Rule) -> str:
    written = resources.files("fixgraph").joinpath("rule_pages", f"{rule.NAME}.md").read_text("utf-8")
    return ONLY_IN_A_CLONE.sub(r"\1", written)
