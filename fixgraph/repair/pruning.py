"""Once a set of edits holds, finds the parts that it may hold without. A run decides about each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codemods.harness_targets.trainable import function_at
from fixgraph.patch.stack import Change, Patch
from fixgraph.repair.trials import AcceptedFix

ADDITIONS = re.compile(r"\.(?:clone|detach)\(\)|(?:, )?retain_graph=True")


def smaller_sets(patch: Patch, accepted: Sequence[AcceptedFix]) -> Iterator[tuple[Patch, tuple[AcceptedFix, ...]]]:
    """Smaller patches to try: without an edit that a later one may have made needless, or without one added line."""
    for index, one in enumerate(accepted):
        changes, others = one.after.changes(one.before), (*accepted[:index], *accepted[index + 1 :])
        is_plain = not any("retain_graph" in line for change in changes for line in change.old)
        if is_plain and _may_be_superseded(one, accepted[index + 1 :]) and (less := patch.undoing(one.after, changes)):
            yield replace(less, edits=(*less.edits[:index], *less.edits[index + 1 :])), others
        for change in (change for change in changes if changes[1:] and _only_adds(change, changes)):
            less, after = (whole.undoing(one.after, [change]) for whole in (patch, one.after))
            if less and after:
                yield less, (*others[:index], replace(one, after=after), *others[index:])


def _only_adds(change: Change, others: Sequence[Change]) -> bool:
    """New lines, or a copy, a detach or a kept graph. An argument such as autocast's may matter only on a GPU."""
    if not change.old:
        moved = {line.strip() for other in others for line in other.old}
        return moved.isdisjoint(map(str.strip, change.new))
    is_longer = len("".join(change.new)) > len("".join(change.old))
    return is_longer and ADDITIONS.sub("", "\n".join(change.new)) == ADDITIONS.sub("", "\n".join(change.old))


def _may_be_superseded(one: AcceptedFix, later: Sequence[AcceptedFix]) -> bool:
    """A later round has restarted state, or edited a function that computes, saves or writes this fault's tensor."""
    project = one.before.original
    places = [place for place in one.finding.places if place.path in project.sources][:-1] or one.finding.places
    functions = {function_at(project, place.path, place.line) for place in places}
    edited = (
        function_at(other.after.project, path, line)
        for other in later
        if other.baseline is not one.baseline
        for path, line, _ in other.after.edits[-1].statements
    )
    return any(other.after.edits[-1].meaning for other in later) or not functions.isdisjoint(edited)
