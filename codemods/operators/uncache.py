"""Take away what lets a value be computed only once: a cache's test, a memoizer, or a caching context."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codemods import edits
from codemods.analysis.constants import setting_that_trains
from codemods.analysis.definitions import Loop, reaching, statements_in
from codemods.analysis.project import Project
from codemods.analysis.routines import Site
from codemods.analysis.spelling import kept_as
from codemods.analysis.stores import MEMOIZERS
from codemods.findings import Edit, Edits
from codemods.nodes import last_name
from codemods.observations import Carrier, SecondBackward
from codemods.operators.detach import stores_of


@dataclass(frozen=True)
class Guard:
    """An `if` that ran more often than the statement which fills the cache: around that, or leaving early above it."""

    site: Site
    test: ast.If
    is_a_miss: bool  # its body fills the cache

    @property
    def filling(self) -> list[ast.stmt]:
        if self.test not in self.site.source.ancestors(self.site.statement):
            block = self.site.source.block_of(self.test)
            return [*self.test.orelse, *block[block.index(self.test) + 1 :]]
        return self.test.body if self.is_a_miss else self.test.orelse

    def is_about_the_cache(self, condition: ast.expr) -> bool:
        """It asks about something that is stored with the value, and not just about the step's number."""
        source = self.site.source
        nodes = [node for statement in self.filling for node in ast.walk(statement)]
        stored = {last_name(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
        calls = (node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        parts = (part for call in calls for part in (getattr(call.func, "value", call), *call.args[:2]))
        stored |= {getattr(part, "value", "") if isinstance(part, ast.Constant) else last_name(part) for part in parts}
        variables = (node.id for node in ast.walk(condition) if isinstance(node, ast.Name))
        definitions = (found for name in variables for found in reaching(source, self.test, name))
        asked = [condition, *(found.value for found in definitions if isinstance(found, ast.Assign))]
        words = {n.value if isinstance(n, ast.Constant) else last_name(n) for part in asked for n in ast.walk(part)}
        return not words.isdisjoint(stored - {"", "self"})


def guards_of(project: Project, seen: SecondBackward, carrier: Carrier) -> Iterator[Guard]:
    runs = seen.coverage.runs
    for site in dict.fromkeys([*stores_of(project, carrier), *project.sites(carrier.made)]):
        source = site.source
        for inner in (site.statement, *source.ancestors(site.statement)):
            if inner is site.routine.node:
                break
            block, position = source.position_in_block(inner) if isinstance(inner, ast.stmt) else ([], 0)
            tests = [s for s in block[:position] if isinstance(s, ast.If) and isinstance(s.body[-1], ast.Return)]
            for test in (*[inner] * (inner is not site.statement), *tests):
                if isinstance(test, ast.If):
                    guard = Guard(site, test, any(site.statement in statements_in(part) for part in test.body))
                    is_skipped = runs(source, test) > max(0, runs(source, guard.filling[0]) - 1)
                    yield from [guard] * (is_skipped and guard.is_about_the_cache(test.test))


def only_where_constant(project: Project, guard: Guard, carrier: Carrier) -> Iterator[Edits]:
    """If a setting of the class decides whether the weight is trained, the cache stays for those who leave it off."""
    source, test, owner = guard.site.source, guard.test.test, guard.site.routine.owner
    names = [name.rpartition(".")[2] for name in carrier.trained]
    setting = setting_that_trains(project, names[0], guard.site) if len(names) == 1 else ""
    for method, declaration in project.assigned(owner, names[0])[:1] if owner and setting else ():
        kept, changes = kept_as(project, method, setting), []
        if not kept and setting in method.parameters and owner and setting not in project.attributes(owner):
            statement = method.source.statement_of(declaration)
            kept, changes = setting, [edits.insert(method.source, statement, f"self.{setting} = {setting}", after=True)]
        flag, old = f"self.{kept}" if kept else setting, source.text(test)
        is_loose = isinstance(test, ast.IfExp) or isinstance(getattr(test, "op", None), ast.Or)
        new = f"{flag} or {old}" if guard.is_a_miss else f"not {flag} and {f'({old})' if is_loose else old}"
        yield from [(*changes, edits.replace(source, test, new))] * flag.startswith("self.")


def without_guard(guard: Guard) -> Edits:
    source, test = guard.site.source, guard.test
    # A condition that is not about the cache, and can keep it from being filled, has to stay.
    if isinstance(test.test, ast.BoolOp) and isinstance(test.test.op, ast.And) == guard.is_a_miss:
        others = [part for part in test.test.values if not guard.is_about_the_cache(part)]
        texts = [f"({source.text(part)})" if isinstance(part, ast.BoolOp) else source.text(part) for part in others]
        if texts:
            return (edits.replace(source, test.test, (" and " if guard.is_a_miss else " or ").join(texts)),)
    kept = test.body if guard.is_a_miss else test.orelse
    return (edits.unwrap(source, test, kept) if kept else edits.remove(source, test),)


def without_lookup(stores: Sequence[Site]) -> Iterator[Edits]:
    """A `try` that only asks the cache leaves its handler, which fills it."""
    for site in stores:
        handler = site.source.parents[site.statement]
        attempt = site.source.parents.get(handler)
        if isinstance(attempt, ast.Try) and isinstance(handler, ast.ExceptHandler) and len(attempt.body) == 1:
            yield (edits.unwrap(site.source, attempt, [*handler.body, *attempt.finalbody]),)


def memoizers(sites: Sequence[Site]) -> list[tuple[Site, ast.expr]]:
    decorators = ((site, node) for site in sites for node in getattr(site.routine.node, "decorator_list", ()))
    return [(site, node) for site, node in decorators if last_name(node) in MEMOIZERS]


def without_memoizer(site: Site, decorator: ast.expr) -> Edits:
    change: Edit = edits.replace(site.source, decorator, "property")
    if last_name(decorator) != "cached_property" and not isinstance(site.routine.node, ast.Module):
        change = edits.drop_decorator(site.source, site.routine.node, decorator)
    return change, *edits.drop_import(site.source, decorator)


def narrowed_contexts(project: Project, seen: SecondBackward) -> Iterator[Edits]:
    """`parametrize.cached()` and `autocast` keep what they derive from a weight for as long as their block lasts."""
    for site in project.sites(seen.failed):
        source, loop = site.source, None
        for outer in source.ancestors(site.statement):
            loop = loop or (outer if isinstance(outer, Loop) else None)
            for item in outer.items if isinstance(outer, ast.With) else ():
                call = item.context_expr
                if isinstance(call, ast.Call) and last_name(call) == "autocast" and seen.outdated_from:
                    yield (edits.set_argument(source, call, "cache_enabled", "False"),)
                elif loop and isinstance(outer, ast.With) and last_name(call) == "cached" and len(outer.items) == 1:
                    yield (
                        edits.wrap(source, loop.body, f"with {source.text(call)}"),
                        edits.unwrap(source, outer, outer.body),
                    )
