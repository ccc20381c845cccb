"""Small changes to a right patch, and what a plain run of each gives, with none of fixgraph's code in it."""

import ast
import contextlib
import gc
import io
import math
import multiprocessing
import os
import re
import runpy
import sys
import weakref

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch", "torch._dynamo", "numpy"])
STEPS = 9  # `verify` stops at the tenth update, before that step's logs
SECONDS = 20
OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*", ast.Pow: "*"}
SIMPLE = ast.Assign | ast.AugAssign | ast.Expr


class Text:
    def __init__(self, code):
        self.code, self.nodes = code, list(ast.walk(ast.parse(code)))
        self.starts = [0, *(found.end() for found in re.finditer(b"\n", code))]

    def span(self, node):
        return self.starts[node.lineno - 1] + node.col_offset, self.starts[node.end_lineno - 1] + node.end_col_offset

    def of(self, node):
        return self.code[slice(*self.span(node))].decode()

    def replaced(self, *changes):
        code = self.code
        for node, text in sorted(changes, key=lambda change: self.span(change[0]), reverse=True):
            start, stop = self.span(node)
            code = code[:start] + text.encode() + code[stop:]
        return code

    def detachable(self):
        values = (node.value for node in self.nodes if isinstance(node, ast.Assign | ast.AugAssign | ast.Return))
        arguments = (given for node in self.nodes if isinstance(node, ast.Call) for given in node.args)
        sides = (side for node in self.nodes if isinstance(node, ast.BinOp) for side in (node.left, node.right))
        kinds = ast.Name | ast.Attribute | ast.Call | ast.BinOp
        return [node for node in (*values, *arguments, *sides) if isinstance(node, kinds)]


def detach_added(text):
    return [[(node, f"({text.of(node)}).detach()")] for node in text.detachable()]


def detach_moved(text):
    calls = [n for n in text.nodes if isinstance(n, ast.Call) and getattr(n.func, "attr", "") == "detach"]
    return [
        [added, (call, text.of(call.func.value).join("()"))]
        for call in calls
        for [added] in detach_added(text)
        if call not in ast.walk(added[0]) and added[0] not in ast.walk(call)
    ]


def statement_dropped(text):
    return [[(node, "pass")] for node in text.nodes if isinstance(node, SIMPLE)]


def statement_doubled(text):
    statements = (node for node in text.nodes if isinstance(node, SIMPLE))
    return [[(node, f"{text.of(node)}\n{' ' * node.col_offset}{text.of(node)}")] for node in statements]


def constant_changed(text):
    numbers = (node for node in text.nodes if isinstance(node, ast.Constant) and type(node.value) in (int, float))
    return [[(node, repr(node.value + 1 if type(node.value) is int else node.value * 1.5 or 0.5))] for node in numbers]


def operator_changed(text):
    operations = (node for node in text.nodes if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS)
    return [[(n, f"({text.of(n.left)}) {OPERATORS[type(n.op)]} ({text.of(n.right)})")] for n in operations]


MUTATIONS = (detach_added, detach_moved, statement_dropped, statement_doubled, constant_changed, operator_changed)


def mutations_of(code):
    return [mutation for mutation in MUTATIONS if mutation(Text(code))]


def mutate(code, original, random):
    """The kind of change and the new code. Every other change is on a line that the patch wrote, or beside one."""
    text, old = Text(code), set(original.splitlines())
    patched = [number for number, line in enumerate(code.splitlines(), 1) if line not in old]
    mutation = random.choice(mutations_of(code))
    changes = mutation(text)
    near = [change for change in changes if any(abs(change[0][0].lineno - number) <= 2 for number in patched)]
    return mutation.__name__, text.replaced(*random.choice(near if near and random.random() < 0.5 else changes))


class WindowIsOver(BaseException):
    pass


def _train(folder, pipe):
    import numpy
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    gc.freeze()
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    sys.argv, sys.dont_write_bytecode = ["train.py"], True
    for seed in (torch.manual_seed, numpy.random.seed, __import__("random").seed):
        seed(0)
    leaves, history, steps, backward = [], [], [], torch.autograd.backward

    def look():
        alive = [tensor for leaf in leaves if (tensor := leaf()) is not None]
        history.append([float(tensor.detach().double().abs().sum()) for tensor in alive])

    def stepped(*_):
        steps.append(look())
        if len(steps) >= STEPS:
            raise WindowIsOver

    def recorded(*args, **kwargs):
        backward(*args, **kwargs)
        tensors = [item for item in gc.get_objects() if issubclass(type(item), torch.Tensor)]
        if not leaves:
            lasting = (t for t in tensors if t.is_leaf and t.requires_grad and not t.is_meta)
            leaves.extend(map(weakref.ref, lasting))
        if not any(issubclass(type(item), torch.optim.Optimizer) for item in gc.get_objects()):
            stepped()

    torch.autograd.backward = recorded
    register_optimizer_step_post_hook(stepped)
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        try:
            with contextlib.suppress(WindowIsOver):
                runpy.run_path("train.py", run_name="__main__")
        except Exception as error:
            return pipe.send(repr(error))
    # A step that changes nothing is none, and a leaf that never changes is no weight.
    updates = [new for old, new in zip([None, *history], history, strict=False) if new != old]
    lasting = [sorted(value for value in row if not all(value in other for other in updates)) for row in updates]
    numbers = re.findall(r"(?<![\w.])-?\d+\.?\d*(?:e[-+]?\d+)?|nan", printed.getvalue())
    pipe.send([*(value for row in lasting for value in row), *map(float, numbers)])


def results(folder):
    """The weights after each update and the printed numbers; or the error; or None if it does not end."""
    ours, theirs = FORKS.Pipe()
    child = FORKS.Process(target=_train, args=(folder, theirs))
    child.start()
    found = ours.recv() if ours.poll(SECONDS) else None
    child.kill()
    child.join()
    return found


def change_between(first, second):
    """The largest relative difference between two programs' results."""
    if isinstance(first, str) or isinstance(second, str) or len(first) != len(second):
        return math.inf
    shares = (abs(a - b) / max(abs(a), abs(b)) for a, b in zip(first, second, strict=True) if a != b)
    return max((math.inf if math.isnan(share) else share for share in shares), default=0)


def are_equal(first, second):
    if isinstance(first, str) or isinstance(second, str) or len(first) != len(second):
        return False
    return all(math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-7) for a, b in zip(first, second, strict=True))
