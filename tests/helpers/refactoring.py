"""Ways to write the same program differently. None changes a number that it computes."""

import ast
import builtins

FUNCTIONS = (ast.FunctionDef, ast.Lambda)


def own_nodes(scope):
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        pending += () if isinstance(node, (*FUNCTIONS, ast.ClassDef)) else ast.iter_child_nodes(node)
    return pending


def names_in(nodes, context=ast.expr_context):
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def parameters_in(node):
    return {argument.arg for argument in ast.walk(node) if isinstance(argument, ast.arg)}


def plain_variables(scope):
    """Those that only assignments bind, and that no inner function or class mentions."""
    nodes = own_nodes(scope)
    assigning = [node for node in nodes if isinstance(node, ast.Assign | ast.AugAssign)]
    targets = [
        part
        for node in assigning
        for target in getattr(node, "targets", None) or [node.target]
        for part in ast.walk(target)
    ]
    others = names_in(set(nodes) - set(targets), ast.Store | ast.Del) | names_in(set(ast.walk(scope)) - set(nodes))
    shared = {name for node in ast.walk(scope) if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    return sorted(names_in(targets, ast.Store) - others - shared - parameters_in(scope))


class Replace(ast.NodeTransformer):
    def __init__(self, new):
        self.new = new

    def visit(self, node):
        return self.new.get(node) or self.generic_visit(node)


def after_the_imports(tree, code):
    position = max(
        (index + 1 for index, node in enumerate(tree.body) if isinstance(node, ast.Import | ast.ImportFrom)), default=0
    )
    tree.body[position:position] = ast.parse(code).body


def variables_into(spelling, holder):
    """Each function's variables go into one object."""

    def refactor(files, random):
        for tree in files.values():
            scopes = [tree, *(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))]
            for number, (scope, names) in enumerate([(scope, plain_variables(scope)) for scope in scopes]):
                uses = (node for node in own_nodes(scope) if isinstance(node, ast.Name) and node.id in names)
                new = {node: ast.parse(spelling.format(f"kept{number}", node.id), mode="eval").body for node in uses}
                Replace(new).visit(scope)
                start = holder.format(f"kept{number}", tuple(names)) * bool(names)
                if scope is tree:
                    after_the_imports(tree, start)
                else:
                    scope.body[:0] = ast.parse(start).body

    return refactor


def expressions_into_helpers(files, random):
    for tree in files.values():
        assignments = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
        variables = names_in(ast.walk(tree), ast.Store) | parameters_in(tree)
        for number, node in enumerate(assignments):
            parts = list(ast.walk(node.value))
            is_simple = not (names_in(parts, ast.Store) or parameters_in(node) or "super" in names_in(parts))
            is_conditional = any(isinstance(part, ast.IfExp | ast.BoolOp) for part in parts)
            if (
                isinstance(node.value, ast.Call | ast.BinOp)
                and is_simple
                and not is_conditional
                and random.random() < 0.6
            ):
                call = f"compute{number}({', '.join(sorted(names_in(parts) & variables))})"
                after_the_imports(tree, f"def {call}:\n    return {ast.unparse(node.value)}")
                node.value = ast.parse(call, mode="eval").body


def free_names(node):
    return names_in(ast.walk(node), ast.Load) - names_in(ast.walk(node), ast.Store) - parameters_in(node)


def split_in_two(files, random):
    """The classes and functions that need none of the script's variables go into a file of their own."""
    tree = files["train.py"]
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    moved = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    staying = names_in(own_nodes(tree), ast.Store)
    while tied := [node for node in moved if not staying.isdisjoint(free_names(node))]:
        staying.update(node.name for node in tied)
        moved = [node for node in moved if node not in tied]
    if moved:
        files["parts.py"] = ast.Module([*imports, *moved], [])
        tree.body = [node for node in tree.body if node not in moved]
        after_the_imports(tree, f"from parts import {', '.join(node.name for node in moved)}")


def renamed(files, random):
    """Every variable, and every attribute and method of the program's own that no string or keyword names."""
    nodes = [node for tree in files.values() for node in ast.walk(tree)]
    fixed = {node.value for node in nodes if isinstance(node, ast.Constant)} | set(vars(builtins))
    fixed |= {node.arg for node in nodes if isinstance(node, ast.keyword)} | {"self", "forward", "step", "backward"}
    fixed |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    fixed |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    on_self = [node for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"]
    fixed |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and node not in on_self}
    own = names_in(nodes, ast.Store) | {node.attr for node in on_self if isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef) and not node.name.startswith("__")}
    texts = [text for text in fixed if isinstance(text, str) and len(text) > 2]
    looked_up = {node.attr for node in on_self if any(node.attr.startswith(text) for text in texts)}
    names = sorted(own - fixed - looked_up - {"param_groups", "training"})
    new = dict(zip(names, (f"n{number}" for number in random.sample(range(1000), len(names))), strict=True))
    for node in nodes:
        for field in ("id", "attr", "arg", "name"):
            if getattr(node, field, None) in new:
                setattr(node, field, new[getattr(node, field)])
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [new.get(name, name) for name in node.names]


def with_an_unused_namesake(files, random):
    """It has the program's classes and functions, and pops from, clears and trains everything of the same name."""
    nodes = [node for tree in files.values() for node in ast.walk(tree)]
    attributes = sorted(
        {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    )
    things = [*sorted(names_in(nodes, ast.Store)), *(f"other.{name}" for name in attributes)]
    lines = [f"    {thing}.pop(0)\n    {thing} = None\n    ({thing} * 2).backward()" for thing in things]
    definitions = [
        ast.unparse(n) for tree in files.values() for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)
    ]
    files["attic.py"] = ast.parse("\n".join([*definitions, "def tidy(other):", *lines]))


REFACTORINGS = {
    "attributes": variables_into("{}.{}", "{} = __import__('types').SimpleNamespace()"),
    "entries": variables_into("{}['{}']", "{} = dict()"),
    "slots": variables_into("{}.{}", "{} = type('Kept', (), dict(__slots__={}))()"),
    "helpers": expressions_into_helpers,
    "two files": split_in_two,
    "renamed": renamed,
    "unused file": with_an_unused_namesake,
}


def refactor(folder, how, random):
    files = {str(path.relative_to(folder)): ast.parse(path.read_text()) for path in sorted(folder.rglob("*.py"))}
    REFACTORINGS[how](files, random)
    for name, tree in files.items():
        (folder / name).write_text(ast.unparse(tree) + "\n")
