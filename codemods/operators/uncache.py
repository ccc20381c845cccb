"""Remove what makes a value be computed only once: a cache's test, a memoizer, or a caching context."""

import ast
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from codemods.analysis.constant_parameters import setting_that_trains
from codemods.analysis.def_use import dependencies, reaching
from codemods.analysis.naming import attribute_holding
from codemods.analysis.stores import MEMOIZERS
from codemods.findings import Edits, Fix
from codemods.locate.batch_boundaries import batch_spans
from codemods.locate.tensor_uses import stores_of, tensors_at
from codemods.operators import restart
from codemods.rewriting import edits
from codemods.source.nodes import is_store, last_name, statements_in
from codemods.source.outline import Function
from codemods.source.procedures import Site
from codemods.source.project import Project
from codemods.vetoes.overrides import set_elsewhere
from verifier.record import OldTensor, SecondBackward


class CacheGuard(NamedTuple):
    """An `if` that skips the statement which fills a cache: it is around that statement, or returns above it."""

    site: Site
    test: ast.If
    is_a_miss: bool  # its body fills the cache

    @property
    def filling(self) -> list[ast.stmt]:
        if self.test not in self.site.source.ancestors(self.site.statement):
            block = self.site.source.block_of(self.test)
            return [*self.test.orelse, *block[block.index(self.test) + 1 :]]
        return self.test.body if self.is_a_miss else self.test.orelse

    @property
    def fills_from_arguments(self) -> bool:
        function = self.site.procedure.node
        return function in dependencies(self.site.source, self.site.statement, within=function)

    def is_about_the_cache(self, condition: ast.expr) -> bool:
        """Whether the condition tests something that is stored with the value, and not just the step's number."""
        nodes = [node for statement in self.filling for node in ast.walk(statement)]
        calls = [node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
        stored = [*filter(is_store, nodes), *(p for c in calls for p in (getattr(c.func, "value", c), *c.args[:2]))]
        variables = (node.id for node in ast.walk(condition) if isinstance(node, ast.Name))
        definitions = (found for name in variables for found in reaching(self.site.source, self.test, name))
        asked = [condition, *(found.value for found in definitions if isinstance(found, ast.Assign))]
        return bool({_word(node) for part in asked for node in ast.walk(part)} & {*map(_word, stored)} - {"", "self"})


def _word(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else last_name(node)


def without_the_cache(project: Project, seen: SecondBackward, old_tensor: OldTensor) -> Iterator[Fix]:
    stores, guards = stores_of(project, old_tensor), guards_of(project, old_tensor)
    yield from _without_memoizers([*stores, *project.sites(old_tensor.made)])
    slots = {ast.unparse(node) for site in stores[:1] for node in tensors_at(project, site, [old_tensor], "stored")}
    veto = set_elsewhere(project, stores[0].procedure, slots) if stores and guards else ""
    for guard in guards:
        yield from (
            Fix(changes, veto=veto) for changes in (_only_where_constant(project, guard, old_tensor), _unguarded(guard))
        )
    yield from _without_lookups(stores)
    for span in batch_spans(project, seen, [old_tensor])[:1] if guards else ():
        yield from restart.of_a_cache(project, span, old_tensor)
    yield from _with_narrower_contexts(project, seen)


def guards_of(project: Project, old_tensor: OldTensor) -> list[CacheGuard]:
    found = []
    for site in dict.fromkeys([*stores_of(project, old_tensor), *project.sites(old_tensor.made)]):
        source, outer = site.source, site.source.ancestors(site.statement)
        for inner in (site.statement, *takewhile(lambda node: not isinstance(node, Function), outer)):
            block, position = source.position_in_block(inner) if isinstance(inner, ast.stmt) else ([], 0)
            exits = [s for s in block[:position] if isinstance(s, ast.If) and isinstance(s.body[-1], ast.Return)]
            for test in (test for test in (inner, *exits) if isinstance(test, ast.If) and test is not site.statement):
                guard = CacheGuard(site, test, any(site.statement in statements_in(part) for part in test.body))
                is_skipped = project.runs(source, test) > max(0, project.runs(source, guard.filling[0]) - 1)
                found += [guard] if is_skipped and guard.is_about_the_cache(test.test) else []
    return found


def _only_where_constant(project: Project, guard: CacheGuard, old_tensor: OldTensor) -> Edits:
    """If a setting of the class decides whether the weight is trained, the cache stays for those who leave it off."""
    source, test, owner = guard.site.source, guard.test.test, guard.site.procedure.owner
    name = old_tensor.trained[0].rpartition(".")[2]
    if not owner or old_tensor.trained[1:] or not (setting := setting_that_trains(project, name, guard.site)):
        return ()
    method, declaration = project.assigned(owner, name)[0]
    kept, changes = attribute_holding(project, method, setting), []
    if not kept and setting in method.parameters and setting not in project.attributes(owner):
        statement = method.source.statement_of(declaration)
        kept, changes = setting, [edits.insert(method.source, statement, f"self.{setting} = {setting}", after=True)]
    flag, old = f"self.{kept}" if kept else setting, source.text(test)
    is_loose = isinstance(test, ast.IfExp) or isinstance(getattr(test, "op", None), ast.Or)
    new = f"{flag} or {old}" if guard.is_a_miss else f"not {flag} and {f'({old})' if is_loose else old}"
    return (*changes, edits.replace(source, test, new)) if flag.startswith("self.") else ()


def _unguarded(guard: CacheGuard) -> Edits:
    source, test = guard.site.source, guard.test
    # A condition that is not about the cache, and can keep it from being filled, has to stay.
    if isinstance(test.test, ast.BoolOp) and isinstance(test.test.op, ast.And) == guard.is_a_miss:
        others = [part for part in test.test.values if not guard.is_about_the_cache(part)]
        texts = [f"({source.text(part)})" if isinstance(part, ast.BoolOp) else source.text(part) for part in others]
        if texts:
            return (edits.replace(source, test.test, (" and " if guard.is_a_miss else " or ").join(texts)),)
    kept = test.body if guard.is_a_miss else test.orelse
    return (edits.unwrap(source, test, kept) if kept else edits.remove(source, test),)


def _without_lookups(stores: Sequence[Site]) -> Iterator[Fix]:
    """Replaces a `try` that only looks in the cache by its handler, which fills it."""
    for site in stores:
        match [*site.source.ancestors(site.statement)]:
            case [ast.ExceptHandler(body=filling), ast.Try(body=[_], finalbody=ending) as attempt, *_]:
                yield Fix((edits.unwrap(site.source, attempt, [*filling, *ending]),))


def _without_memoizers(sites: Sequence[Site]) -> Iterator[Fix]:
    for source, function in ((s.source, s.procedure.node) for s in sites if isinstance(s.procedure.node, Function)):
        for decorator in (node for node in function.decorator_list if last_name(node) in MEMOIZERS):
            plain = edits.replace(source, decorator, "property")
            change = plain if "property" in last_name(decorator) else edits.drop_decorator(source, function, decorator)
            yield Fix((change, *edits.drop_import(source, decorator)))


def _with_narrower_contexts(project: Project, seen: SecondBackward) -> Iterator[Fix]:
    """`parametrize.cached()` and `autocast` keep what they derive from a weight for as long as their block lasts."""
    for site in project.sites(seen.failed):
        source, loops = site.source, site.source.loops_around(site.statement)[:1]
        for block in (outer for outer in source.ancestors(site.statement) if isinstance(outer, ast.With)):
            for call in (item.context_expr for item in block.items if isinstance(item.context_expr, ast.Call)):
                if last_name(call) == "autocast" and seen.outdated_from:
                    yield Fix((edits.set_argument(source, call, "cache_enabled", "False"),))
                elif last_name(call) == "cached" and loops and loops[0].lineno > block.lineno and not block.items[1:]:
                    inside = edits.wrap(source, loops[0].body, f"with {source.text(call)}")
                    yield Fix((inside, edits.unwrap(source, block, block.body)))
