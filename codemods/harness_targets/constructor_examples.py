"""How the project's own tests, docs and callers build its classes, as far as the text alone tells."""

import ast
import copy
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from codemods.source.nodes import last_name
from codemods.source.outline import Function
from codemods.source.procedures import Class
from codemods.source.project import Project

MOST_PER_CLASS, MOST_READ = 3, 12
NAME_DEPTH = 3
FENCED = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*?)^[ \t]*```", re.MULTILINE | re.DOTALL)
PROMPTED = re.compile(r"^[ \t]*(?:>>>|\.\.\.) (.*)", re.MULTILINE)
FLOAT_MAKERS = ("randn", "rand", "zeros", "ones", "empty")
LITERALS = (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.UnaryOp, ast.BinOp, ast.keyword)


@dataclass(frozen=True)
class Usage:
    arguments: tuple[str | None, ...]  # None where only a run would tell
    keywords: tuple[tuple[str, str], ...]
    classes: tuple[Class, ...]  # that the arguments name
    shapes: tuple[tuple[tuple[int, ...], int], ...]  # of the tensors made nearby, each with `randint`'s bound or 0


def snippets(text: str) -> Iterator[ast.Module]:
    """The Python code in a page of docs or a docstring."""
    for code in (*FENCED.findall(text), "\n".join(PROMPTED.findall(text))):
        try:
            with warnings.catch_warnings(action="ignore"):
                yield ast.parse(textwrap.dedent(code))
        except (SyntaxError, ValueError):  # a shell command, or code with gaps
            continue


def usages(project: Project, classes: Iterable[Class], trees: Iterable[ast.Module]) -> dict[str, list[Usage]]:
    """Example constructor calls, by the class's name. Those with the fewest unknown arguments come first."""
    wanted = {cls.node.name: cls for cls in classes}
    docstrings = (ast.get_docstring(cls.node) or "" for cls in wanted.values())
    own = [*(source.tree for source in project.sources.values()), *(t for text in docstrings for t in snippets(text))]
    found: dict[str, list[Usage]] = {}
    for tree in (*trees, *own):
        scopes = [tree, *(node for node in ast.walk(tree) if isinstance(node, Function))]
        calls = {c: s for s in scopes for c in ast.walk(s) if isinstance(c, ast.Call) and last_name(c) in wanted}
        for call, scope in (pair for pair in calls.items() if len(found.get(last_name(pair[0]), ())) < MOST_READ):
            usage = _UsageReader(project, tree, scope).usage(call)
            if any(usage.arguments) or usage.keywords or usage.shapes:
                found.setdefault(last_name(call), []).append(usage)
    return {
        name: sorted(dict.fromkeys(listed), key=lambda usage: usage.arguments.count(None))[:MOST_PER_CLASS]
        for name, listed in found.items()
    }


class _Unknown(Exception):
    pass


class _UsageReader:
    def __init__(self, project: Project, tree: ast.Module, scope: ast.AST) -> None:
        self.project, self.scope = project, scope
        self.classes: list[Class] = []
        assignments = (node for node in (*tree.body, *ast.walk(scope)) if isinstance(node, ast.Assign))
        self.assigned = [(t.id, node) for node in assignments for t in node.targets if isinstance(t, ast.Name)]

    def usage(self, call: ast.Call) -> Usage:
        keywords = ((given.arg, self._code(given.value)) for given in call.keywords)
        known = tuple((name, code) for name, code in keywords if name and code)
        arguments = tuple(map(self._code, call.args))
        return Usage(arguments, known, tuple(self.classes), tuple(self._shapes())[:MOST_PER_CLASS])

    def _code(self, node: ast.expr) -> str | None:
        try:
            return ast.unparse(self._alone(node, NAME_DEPTH))
        except _Unknown:
            return None

    def _alone(self, node: ast.AST, depth: int) -> ast.AST:
        """The expression with its variables filled in. It may call only the project's classes and torch's layers."""
        if isinstance(node, ast.Name | ast.Attribute):
            return self._named(node, depth)
        if isinstance(node, ast.expr) and not isinstance(node, (*LITERALS, ast.Call)):
            raise _Unknown
        filled = copy.copy(node)
        for field, value in ast.iter_fields(node):
            parts = value if isinstance(value, list) else [value]
            parts = [self._alone(part, depth) if isinstance(part, ast.AST) else part for part in parts]
            setattr(filled, field, parts if isinstance(value, list) else parts[0])
        return filled

    def _named(self, node: ast.Name | ast.Attribute, depth: int) -> ast.AST:
        text = ast.unparse(node)
        if re.fullmatch(r"(torch\.)?nn\.[A-Z]\w+", text):
            return ast.Name(f"torch.nn.{last_name(node)}")
        earlier = [found.value for name, found in self.assigned if name == text and found.lineno < node.lineno]
        if earlier and depth:
            return self._alone(max(earlier, key=lambda value: value.lineno), depth - 1)
        for cls in (found for found in self.project.named(text) if isinstance(found, Class)):
            self.classes.append(cls)
            return node
        raise _Unknown

    def _shapes(self) -> Iterator[tuple[tuple[int, ...], int]]:
        for call in (node for node in ast.walk(self.scope) if isinstance(node, ast.Call)):
            if not ast.unparse(call.func).startswith("torch.") or last_name(call) not in (*FLOAT_MAKERS, "randint"):
                continue
            try:
                values = [ast.literal_eval(self._code(argument) or "") for argument in call.args]
            except (SyntaxError, ValueError):
                continue
            is_listed = bool(values) and isinstance(values[-1], tuple | list)
            shape, high = values[-1] if is_listed else values, values[-2:-1] if last_name(call) == "randint" else [0]
            if shape and high and all(type(size) is int for size in (*shape, *high)):
                yield tuple(shape), high[0]
