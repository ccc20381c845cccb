"""Follows a function's statements, through branches, loops and the project's own calls."""

import ast
import contextlib
from dataclasses import replace

from codemods.analysis import torch_facts as facts
from codemods.analysis.expressions import NUMBER, Evaluator
from codemods.analysis.passes import backward_call
from codemods.analysis.project import Project, Routine
from codemods.analysis.values import FROM_ARGUMENT, Argument, Flow, Value, Write
from codemods.source import is_constant, keyword, last_name

# A loop's body is followed twice, to see what one turn saves for the next. Deeper loops are followed once.
REPEATED_LOOP_DEPTH = 3


def flow_of(project: Project, routine: Routine) -> Flow:
    if (key := ("flow", routine)) not in project.memo:
        follower = _Follower(project, routine, flow_of)
        project.memo[key] = Flow()  # what a recursive call sees
        with contextlib.suppress(RecursionError):  # an expression of many hundred terms: nothing is known
            project.memo[key] = follower.follow()
    flow: Flow = project.memo[key]
    return flow


def _turns_gradients_off(context: ast.expr) -> bool:
    if last_name(context) == "set_grad_enabled" and isinstance(context, ast.Call):
        return is_constant(keyword(context, "mode", 0), False)
    return last_name(context) in facts.NO_GRAD


class _Follower(Evaluator):
    loop_depth = 0

    def follow(self) -> Flow:
        node = self.routine.node
        arguments = [] if isinstance(node, ast.Module) else [*node.args.args, *node.args.kwonlyargs]
        annotations = {argument.arg: last_name(argument.annotation or argument) for argument in arguments}
        for name in self.routine.parameters:
            argument = Value(frozenset([Argument(name)]), frozenset([FROM_ARGUMENT]))
            self.state.variables[name] = NUMBER if annotations.get(name) in ("int", "float") else argument
        # A custom autograd function's `forward` and `backward` run with gradients off.
        if self.owner and "Function" in map(last_name, self.owner.node.bases):
            self.grad_enabled = False
        if self._block(node.body):
            self.flow.saved |= self.state.saved
        return self.flow

    def _block(self, statements: list[ast.stmt]) -> bool:
        """Whether the end of the block can be reached."""
        return all(self._statement(statement) for statement in statements)

    def _statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets=targets, value=node):
                value = self.value(node)
                for target in targets:
                    self.bind(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as node):
                self.bind(target, self.value(node))
            case ast.AugAssign():
                self._write(statement)
            case ast.Expr(value=node):
                self.value(node)
                if backward_call(node):  # it frees what had been saved
                    self.state.saved.clear()
            case ast.Return(value=result):
                value = self.value(result) if result else Value()
                self.flow.returned = (self.flow.returned or value).either(value)
                self.flow.saved |= self.state.saved
                return False
            case ast.Raise() | ast.Continue() | ast.Break():
                return False
            case ast.If(body=body, orelse=orelse):
                return self._branches([body, orelse])
            case ast.Match(cases=cases):
                return self._branches([*(case.body for case in cases), []])
            case ast.Try(body=body, orelse=orelse, finalbody=final):
                return self._block([*body, *orelse, *final]) or bool(statement.handlers)
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.With(items=items, body=body):
                outer = self.grad_enabled
                self.grad_enabled &= not any(_turns_gradients_off(item.context_expr) for item in items)
                reached = self._block(body)
                self.grad_enabled = outer
                return reached
        return True

    def _branches(self, blocks: list[list[ast.stmt]]) -> bool:
        start, ends = self.state, []
        for block in blocks:
            self.state = start.copy()
            if self._block(block):
                ends.append(self.state)
        self.state = ends[0] if ends else start
        for end in ends[1:]:
            self.state.absorb(end)
        return bool(ends)

    def _loop(self, loop: ast.For | ast.While) -> None:
        self.loop_depth += 1
        members = self.value(loop.iter) if isinstance(loop, ast.For) else Value()
        for _ in range(2 if self.loop_depth <= REPEATED_LOOP_DEPTH else 1):
            if isinstance(loop, ast.For):
                member = replace(self.member(members), items=tuple(map(self.member, members.items)))
                self.bind(loop.target, replace(member, guarded_by=None) if members.items else member)
            self._branches([loop.body])
        self.loop_depth -= 1

    def _write(self, statement: ast.AugAssign) -> None:
        target, operand = self.value(statement.target), self.value(statement.value)
        if isinstance(statement.op, ast.MatMult) or target.is_number:  # these rebind
            self.bind(statement.target, self.arithmetic(statement, statement.op, target, operand))
            return
        if not self.grad_enabled:
            return
        own_name = ast.unparse(statement.target)
        aliases = tuple(
            n for n, value in self.state.variables.items() if n != own_name and value.memory & target.memory
        )
        self.flow.writes.append(Write(self.routine, statement, target, operand, aliases, self.state.save_of(target)))
        for part in target.memory:  # going out of place here mends the later writes too
            self.state.saved.pop(part, None)
        written = replace(target, graph=target.graph | operand.graph, guarded_by=None)
        self.bind(statement.target, written)
