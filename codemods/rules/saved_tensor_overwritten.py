"""An augmented assignment writes to a tensor that backward needs. It goes out of place."""

import ast
from collections.abc import Iterator, Sequence

from codemods.analysis.aliases import require_unshared
from codemods.analysis.flow import flow_of
from codemods.analysis.project import Project, Routine, Site
from codemods.analysis.torch_facts import SAVE_OUTPUT
from codemods.analysis.values import Write
from codemods.findings import Confidence, Decline, Finding, Fix, Label, Rebinding, fixes_or_reason
from codemods.observations import HarmfulWrite, Observation, label
from codemods.source import Function, Source, last_line, last_name

CODE, NAME = "FG301", "saved-tensor-overwritten"

# The operator, and the names under which torch reports it.
OPERATORS: dict[type[ast.operator], tuple[str, str]] = {
    ast.Add: ("+=", "add"),
    ast.Sub: ("-=", "sub"),
    ast.Mult: ("*=", "mul"),
    ast.Div: ("/=", "div truediv"),
    ast.FloorDiv: ("//=", "floordiv floor_divide"),
    ast.Mod: ("%=", "mod remainder"),
    ast.Pow: ("**=", "pow"),
    ast.BitAnd: ("&=", "and"),
    ast.BitOr: ("|=", "or"),
    ast.BitXor: ("^=", "xor"),
    ast.LShift: ("<<=", "lshift"),
    ast.RShift: (">>=", "rshift"),
}


def scan(project: Project, routine: Routine) -> Iterator[Finding]:
    for write in flow_of(project, routine).writes:
        site, save = Site(write.routine, write.statement), write.save
        if save:
            # Nearly every layer saves its input, so `x += layer(x)` is likely even with the layer out of sight.
            likely = save.certain or bool(save.result & write.operand.memory)
            likely |= not save.result and write.target.is_tensor and project.is_network(routine.owner)
            confidence = Confidence.LIKELY if likely and save.on_every_path else Confidence.POSSIBLE
            yield _finding(project, site, confidence, (Label(save.place, "saved here"),))
        elif write.target.guarded_by:
            confidence = Confidence.LIKELY if write.target.learned else Confidence.POSSIBLE
            yield _finding(project, site, confidence, (Label(write.target.guarded_by, "view made here"),), True)


def diagnose(project: Project, seen: Observation) -> Finding | None:
    if not isinstance(seen, HarmfulWrite) or seen.to_weights:
        return None
    sites = project.sites(seen.written)
    if not project.sites(seen.written[:1]) or not _is_the_write(sites[0].statement, seen.operation):
        return None
    labels = (*label(seen.saved, "saved here"), *(seen.needed if seen.failed != seen.written else ()))
    return _finding(project, sites[0], Confidence.OBSERVED, labels, not seen.saved, sites[1:], seen.untracked)


def _is_the_write(statement: ast.stmt, operation: str) -> bool:
    if not isinstance(statement, ast.AugAssign) or type(statement.op) not in OPERATORS:
        return False
    name = operation.removeprefix("__i").strip("_")
    return name in OPERATORS[type(statement.op)][1].split() or operation == "__setitem__"


def _finding(
    project: Project,
    site: Site,
    confidence: Confidence,
    labels: tuple[Label, ...],
    guarded: bool = False,
    callers: Sequence[Site] = (),
    untracked: bool = False,
) -> Finding:
    statement = site.statement
    assert isinstance(statement, ast.AugAssign)

    def propose() -> list[Fix]:
        if untracked:
            raise Decline("the write is under `no_grad`, where going out of place would cut the graph")
        writes = [write for write in flow_of(project, site.routine).writes if write.statement is statement]
        for write in writes:
            require_unshared(project, write, callers)
        return _fixes(site.source, statement, safe=bool(writes) and all(map(_is_safe, writes)))

    harm = "writes to a view that autograd guards" if guarded else "overwrites a tensor that backward still needs"
    at = Label(site.source.place(statement), "overwritten here")
    return Finding(
        CODE, f"`{OPERATORS[type(statement.op)][0]}` {harm}", confidence, at, labels, *fixes_or_reason(propose)
    )


def _is_safe(write: Write) -> bool:
    """Only a plain number is sure to keep the dtype, and only a tensor made a line above has no other readers."""
    statement = write.statement
    block = write.routine.source.block_of(statement)
    match block[: block.index(statement)][-1:], statement.target:
        case [ast.Assign(targets=[ast.Name(id=made)], value=ast.Call() as call)], ast.Name(id=name) if made == name:
            is_new = last_name(call) in SAVE_OUTPUT and write.target.is_own and not write.aliases
            return is_new and write.target.is_tensor and write.operand.is_number
    return False


def _fixes(source: Source, statement: ast.AugAssign, safe: bool) -> list[Fix]:
    target = statement.target
    if any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(target)):
        raise Decline("out of place, the target would be evaluated twice, and it holds a call")
    text, line, merged = ast.unparse(target), statement.lineno, _return_below(source, statement)
    rebinding = Rebinding(line, text, returns=merged is not None)
    rebind = Fix(source.path, lambda editor: editor.out_of_place(statement, merged), safe, rebinding=rebinding)
    if not isinstance(target, ast.Subscript):
        return [rebind]
    # `x[i] = x[i] + y` mends a list or a dict. It would still write into a tensor, which has to be copied.
    parts = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    fixes = [] if len(parts) > 1 or isinstance(parts[0], ast.Slice) else [rebind]
    if isinstance(target.value, ast.Name):
        name = target.value.id
        copy = Rebinding(line, name)
        fixes.append(Fix(source.path, lambda editor: editor.clone_before(statement, name), rebinding=copy))
    if not fixes:
        raise Decline(f"the write goes into a part of `{ast.unparse(target.value)}`, which others may rely on")
    return fixes


def _return_below(source: Source, statement: ast.AugAssign) -> ast.Return | None:
    """The `return x` right below, if merging the two loses nothing. No linter turns that form back."""
    block, scope = source.block_of(statement), source.scope_of(statement)
    match block[block.index(statement) + 1 :], statement.target:
        case [ast.Return(value=ast.Name(id=returned)) as below, *_], ast.Name(id=name) if returned == name:
            adjacent = below.lineno == last_line(statement) + 1 and source.lines[below.lineno - 1].split() == [
                "return",
                name,
            ]
            outlives = (ast.Global, ast.Nonlocal, ast.Try, ast.Lambda, Function)
            if adjacent and not any(isinstance(node, outlives) for node in source.nodes_in(scope)):
                return below
    return None
