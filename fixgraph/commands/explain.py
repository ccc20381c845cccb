"""What `explain` does: lists the rules, or gives one rule's page."""

from codemods.rules import all_rules
from fixgraph.errors import FixgraphError
from fixgraph.project.settings import rule_named
from fixgraph.report import rule_text

MOST_WORDS_OF_A_NAME = 4  # more are an error message


def explain(name: str | None) -> str:
    if name is not None and len(name.split()) > MOST_WORDS_OF_A_NAME:
        raise FixgraphError("one error has many causes. `fixgraph apply --dry-run .` finds the rule for yours")
    if name is not None:
        return rule_text.page(rule_named(name))
    rules = all_rules().values()
    width = max(len(rule.NAME) for rule in rules)
    return "".join(f"{rule.CODE} {rule.NAME:<{width}}  {rule_text.fault(rule)}\n" for rule in rules)
