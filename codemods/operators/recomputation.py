"""Run the statements that computed an old value again, or move them, to where its weights are current."""

import ast
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from codemods.analysis.def_use import blocks_around
from codemods.findings import Choice, Edit, Fix
from codemods.locate.forward_slices import ForwardSlice, forward_slices
from codemods.rewriting import edits
from codemods.source.file import Source
from codemods.source.nodes import is_store, last_name, paths_in, statements_in
from codemods.source.outline import Function, Loop
from codemods.source.project import Project
from codemods.torch_usage.backward_calls import backward_call
from codemods.vetoes.overrides import changed_between, set_elsewhere
from verifier.record import OldTensor, OldValue, SecondBackward

if TYPE_CHECKING:
    from codemods.rewriting.editor import Editor

NOTE = "the new forward pass draws new dropout masks and updates BatchNorm statistics again, if the model has them"
# These do not change what a forward computes, and the second pass must not inherit `no_sync`.
NEUTRAL_CONTEXTS = {"accumulate", "no_sync", "record_function"}
LONGEST_LINE = 120
IN_EACH_STEP = Choice("compute it in each step: it follows the weights behind it, and trains them")


def before_its_use(
    project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor], values: Sequence[OldValue]
) -> Iterator[Fix]:
    """Runs the forward again before its use. New names are tried first, so that logs still read the first pass."""
    updates, veto = [site for stack in seen.updates_before for site in project.sites(stack)], ""
    earlier = {*updates, *project.sites(seen.previous)} - set(project.sites(seen.failed[:1]))
    for forward in forward_slices(project, seen, old_tensors, values):
        anchor, first = _anchor(forward), forward.statements[0].lineno
        last = forward.readers[-1].lineno if forward.is_local else forward.statements[-1].lineno
        between = (s for s in forward.procedure.statements if first < s.lineno < last and s not in forward.targets)
        veto = veto or changed_between(project, forward.procedure, between, forward.names)
        if forward.is_local and first > anchor.lineno:  # it ran in the previous iteration
            reruns = [
                _Rerun(forward, site.statement, after=True) for site in updates if site.procedure == forward.procedure
            ]
            yield from (variant.fix(veto) for variant in reruns[-1:])
        elif not any(site.statement in forward.readers for site in earlier):
            rerun = _Rerun(forward, anchor)
            renamed = (
                replace(variant, is_renamed=True) for variant in (rerun.moving(), rerun) if forward.has_names_for_all
            )
            yield from (variant.fix(veto) for variant in (*renamed, rerun))


def in_each_iteration(project: Project, seen: SecondBackward, old_tensors: Sequence[OldTensor]) -> Iterator[Fix]:
    """Computes the value in each iteration of the loop, or in each call of the closure, that uses it."""
    failing, veto = [site.statement for site in project.sites(seen.failed)], ""
    for forward in forward_slices(project, seen, old_tensors, [value for value in seen.values if value.trained]):
        source, first = forward.source, forward.readers[0]
        veto = veto or set_elsewhere(project, forward.procedure, forward.names)
        around = [outer for outer in source.ancestors(first) if isinstance(outer, Loop | Function)]
        apart = [outer for outer in around if outer not in source.ancestors(forward.statements[0])]
        for loop in [o for o in apart if any(o in source.ancestors(statement) for statement in failing)][:1]:
            anchor = next(s for s in loop.body if first in statements_in(s) or forward.is_mentioned_in(s))
            rerun = _Rerun(forward, anchor)
            yield from (variant.fix(veto, notes=()) for variant in (rerun.moving(), rerun) if forward.is_local)
        if not forward.is_local:  # another method made it
            yield _Rerun(forward, _anchor(forward)).fix(veto, notes=())


def _anchor(forward: ForwardSlice) -> ast.stmt:
    """The statement before which the forward runs: once, ahead of all its readers, in the first one's autocast."""
    source, anchor = forward.user.source, forward.readers[0]
    wanted = set().union(*(_contexts(forward.source, statement) for statement in forward.statements))
    while not all(source.parents[anchor] in source.ancestors(reader) for reader in forward.readers) or (
        isinstance(parent := source.parents[anchor], Loop | ast.With)
        and forward.backward not in statements_in(parent)
        and (isinstance(parent, Loop) or not _contexts(source, anchor) <= wanted)
    ):
        anchor = source.statement_of(source.parents[anchor])
    return anchor


def _contexts(source: Source, statement: ast.stmt) -> set[str]:
    items = (item for outer in source.ancestors(statement) if isinstance(outer, ast.With) for item in outer.items)
    return {ast.unparse(i.context_expr) for i in items if last_name(i.context_expr) not in NEUTRAL_CONTEXTS}


@dataclass(frozen=True)
class _Rerun:
    forward: ForwardSlice
    anchor: ast.stmt
    after: bool = False
    moved: Collection[ast.stmt] = ()  # outermost statements; the others are copied
    is_renamed: bool = False

    def _blocks(self, statement: ast.stmt) -> list[ast.stmt]:
        found = blocks_around(self.forward.source, statement, but_not=self.anchor)
        return [block for block in found if block.lineno > getattr(self.forward.procedure.node, "lineno", 0)]

    def _root(self, statement: ast.stmt) -> ast.stmt:
        return next(iter(self._blocks(statement)), statement)

    def moving(self) -> "_Rerun":
        """A variant that moves, and does not copy, the statements whose results nothing reads before the anchor."""
        forward, source, moved = self.forward, self.forward.source, list[ast.stmt]()
        end = self.anchor.lineno if source.scope_of(self.anchor) is forward.procedure.node else len(source.lines) + 1
        inside = statements_in(source.statement_of(source.parents[self.anchor])) if end > self.anchor.lineno else ()
        for root in reversed(dict.fromkeys(map(self._root, forward.statements))) if forward.is_local else ():
            parts, gone = statements_in(root), {part for other in moved for part in statements_in(other)}
            own = {target for part in parts for target in forward.targets.get(part, ())}
            between = (s for s in forward.procedure.statements if root.lineno < s.lineno < end and s not in gone)
            is_read = any(ast.unparse(n) in own for s in between if s not in (*parts, *inside) for n in paths_in(s))
            if not is_read and all(part in forward.statements or hasattr(part, "body") for part in parts):
                moved.insert(0, root)
        while shared := [root for root in moved if self._shares_a_target(root, moved)]:
            moved = moved[moved.index(shared[-1]) + 1 :]
        return replace(self, moved=moved)

    def _shares_a_target(self, root: ast.stmt, moved: list[ast.stmt]) -> bool:
        targets = self.forward.targets
        staying = {target for s in targets if self._root(s) not in moved for target in targets[s]}
        return any(target in staying for part in statements_in(root) for target in targets.get(part, ()))

    def fix(self, veto: str, notes: tuple[str, ...] = (NOTE,)) -> Fix:
        forward, source = self.forward, self.forward.source
        copied = [statement for statement in forward.statements if self._root(statement) not in self.moved]
        changes = [Edit(source, lambda editor: self._copy(editor, copied))] if copied else []
        changes += [edits.move(source, root, self.anchor) for root in self.moved]
        changes += _uncached_casts(source, self.anchor)
        return Fix(tuple(changes), repeats_forward=True, notes=notes if copied else (), veto=veto)

    def _copy(self, editor: "Editor", copied: list[ast.stmt]) -> None:
        forward, source = self.forward, self.forward.source
        blocks = list(dict.fromkeys(block for statement in copied for block in self._blocks(statement)))
        here = _contexts(source, self.anchor)
        unwrapped: list[ast.stmt] = [b for b in blocks if type(b) is ast.With and _contexts(source, b.body[0]) <= here]
        tests = (outer for outer in source.ancestors(self.anchor) if isinstance(outer, ast.If))
        holding = {ast.dump(outer.test) for outer in tests if self.anchor in outer.body}
        unwrapped += [b for b in blocks if type(b) is ast.If and not b.orelse and ast.dump(b.test) in holding]
        inside, outside = forward.mentions([*copied, *blocks]) if self.is_renamed else ([], [])
        constants = {node: f"{source.text(node)}.detach()" for node in forward.constants}
        if len(blocks) == len(unwrapped) and (values := self._inlined(copied, [*inside, *outside])):
            editor.inline(outside, values, constants)
            return
        names = constants | _new_names(source, [*inside, *outside])
        kept = {*copied, *blocks}
        roots = sorted((s for s in kept if source.parents[s] not in kept), key=lambda statement: statement.lineno)
        editor.place(
            self.anchor, lambda: [n for root in roots for n in editor.copy(root, kept, unwrapped, names)], self.after
        )
        editor.rename({node: names[node] for node in outside})

    def _inlined(self, copied: list[ast.stmt], mentions: list[ast.expr]) -> dict[ast.expr, ast.expr]:
        """The value to inline for each read. Empty unless all are short assignments that are read once."""
        source = self.forward.source
        plain = [s for s in copied if isinstance(s, ast.Assign) and len(s.targets) == 1 and s.lineno == s.end_lineno]
        values = {ast.unparse(statement.targets[0]): statement.value for statement in plain}
        reads = [node for node in mentions if not is_store(node)]
        repeating = (ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp, ast.Lambda, ast.IfExp)
        around = (outer for node in reads for outer in source.ancestors(node) if isinstance(outer, repeating))
        is_nested = any(not any(map(backward_call, ast.walk(outer))) for outer in around)
        is_near = all(source.statement_of(node) in (*copied, self.anchor, *self.moved) for node in reads)
        is_once = len(values) == len(copied) and sorted(map(ast.unparse, reads)) == sorted(values)
        added = sum(len(ast.unparse(value)) - len(name) for name, value in values.items())
        added += len(".detach()") * len(self.forward.constants)
        is_short = all(len(source.lines[node.lineno - 1]) + added <= LONGEST_LINE for node in reads[-1:])
        fits = is_once and is_near and is_short and not is_nested
        return {node: values[ast.unparse(node)] for node in reads} if fits else {}


def _new_names(source: Source, paths: list[ast.expr]) -> dict[ast.expr, str]:
    """`output_2` for `output`, `self.output` or `results["output"]`."""
    texts = list(dict.fromkeys(map(ast.unparse, paths)))
    words = {text: re.findall(r"[^\W\d]\w*", text) for text in texts}
    ends = [parts[-1] for parts in words.values()]
    stems = {text: "_".join(parts) if ends.count(parts[-1]) > 1 else parts[-1] for text, parts in words.items()}
    stems |= {text: f"{stem}_{texts.index(text)}" for text, stem in stems.items() if [*stems.values()].count(stem) > 1}
    taken = {node.id for node in source.parents if isinstance(node, ast.Name)}
    number = next(n for n in itertools.count(2) if not any(f"{stem}_{n}" in taken for stem in stems.values()))
    return {node: f"{stems[ast.unparse(node)]}_{number}" for node in paths}


def _uncached_casts(source: Source, statement: ast.stmt) -> Iterator[Edit]:
    """An autocast block that spans an update of the weights would go on using its copies of the old ones."""
    for block in (outer for outer in source.ancestors(statement) if isinstance(outer, ast.With)):
        if any(backward_call(n) and n.lineno < statement.lineno for n in ast.walk(block) if isinstance(n, ast.Call)):
            calls = (item.context_expr for item in block.items)
            casts = (call for call in calls if isinstance(call, ast.Call) and last_name(call) == "autocast")
            yield from (edits.set_argument(source, call, "cache_enabled", "False") for call in casts)
