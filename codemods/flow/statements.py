"""Follows a function's statements, through its branches and loops."""

import ast
from collections.abc import Iterator

from codemods.analysis.backward_calls import calls_backward, is_evaluating_loop, training_side, turns_gradients_off
from codemods.flow.callees import Caller
from codemods.flow.graphs import GUESS, POSSIBLE, USUAL, Argument, Graph, Origin, behind
from codemods.flow.records import Backward, Flow, Write
from codemods.flow.values import NOTHING, PLAIN, Spot, Value, either, joined
from codemods.source import torch_facts as facts
from codemods.source.nodes import dotted, is_constant, last_name
from codemods.source.procedures import attribute_of_self

# A loop's body is followed twice, to see what one turn leaves for the next. Deeper loops are followed once.
REPEATED_LOOP_DEPTH = 3
PLAIN_TYPES = ("bool", "float", "int", "str")


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp):
        yield from (*_terms(node.left), *_terms(node.right))
    else:
        yield node


class Follower(Caller):
    returns_a_detach = False

    def follow(self) -> Flow:
        self.go_through()
        return self._conclude()

    def go_through(self) -> None:
        procedure, node = self.procedure, self.procedure.node
        arguments = [] if isinstance(node, ast.Module) else [*node.args.args, *node.args.kwonlyargs]
        annotations = {argument.arg: last_name(argument.annotation or argument) for argument in arguments}
        for position, name in enumerate(procedure.parameters):
            origin, annotation = Argument(name), annotations.get(name)
            graph = Graph((), USUAL if procedure.name == "forward" and not position else POSSIBLE, origin=origin)
            self.assign(name, PLAIN if annotation in PLAIN_TYPES else Value((origin,), graph))
        # A custom autograd function's `forward` and `backward` run with gradients off.
        is_custom = self.owner and "Function" in map(last_name, self.owner.node.bases)
        self.grad_enabled = not is_custom and procedure.decorators.isdisjoint(facts.NO_GRAD)
        text = procedure.text
        is_differentiated = procedure.name == facts.TRAINING_STEP and not calls_backward(text)
        self.has_backward = calls_backward(text) or is_differentiated or is_evaluating_loop(text)
        self._block(node.body)
        if is_differentiated and (root := self.flow.returned and self.flow.returned.graph):
            self.backward(Backward(Spot(procedure, node.body[-1]), root, frees=True, is_whole=True))
            self.flow.training.clear()  # a caller of the project's makes its own

    def _conclude(self) -> Flow:
        flow, end = self.flow, self.time + 1
        flow.is_known, leaks = True, self.leaks()
        if flow.returned and self.returns_a_detach:  # its other returns are for what is no tensor
            flow.returned = flow.returned._replace(graph=joined([flow.returned.graph], GUESS))
        if not self.last_backward:  # a caller's backward may go through all that comes out
            for node in behind([flow.returned and flow.returned.graph, *self.lasting]):
                node.needed_at = end
        is_all_needed = not self.last_backward and flow.returned is None
        flow.hazards = [h for h in flow.hazards if not h.saver or is_all_needed or h.saver.needed_at > h.time]
        flow.hazards += leaks + (self.made_once() if self.procedure.name == "__init__" else self.carried_over())
        flow.hazards = list({(h.spot.node, h.is_sure, h.needs.need): h for h in flow.hazards}.values())
        flow.stored = {name[5:]: value for name, value in self.variables.items() if name.startswith("self.")}
        results = [flow.returned or NOTHING, *flow.stored.values()]
        for result in results:
            results += [*result.items, *filter(None, [result.element])]
        visible = {part for result in results for part in result.memory}
        for part, saves in self.saved.items():
            live = [save for save in saves if save.saver.needed_at == end]
            if live and (part in visible or isinstance(part, Origin)):
                flow.saved[part] = max(live, key=lambda save: (save.is_sure, not save.is_unseen, save.needs.need))
        return flow

    def _block(self, statements: list[ast.stmt]) -> bool:
        """Whether the end of the block can be reached."""
        return all(map(self.statement, statements))

    def statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign(targets=targets, value=node):
                self._assignment(statement, targets, node)
            case ast.If():
                return self._if(statement)
            case ast.Expr(value=node):
                self.value(node)
            case ast.Return(value=node):
                self._return(self.value(node) if node else None)
                return False
            case ast.AugAssign():
                self._augmented(statement)
            case ast.For() | ast.While():
                self._loop(statement)
            case ast.AnnAssign(target=target, value=ast.expr() as node):
                self._assignment(statement, [target], node)
            case ast.Raise() | ast.Continue() | ast.Break():
                return False
            case ast.Match(cases=cases):
                return self._branches(statement, [*(case.body for case in cases), []])
            case ast.Try(body=body, orelse=orelse, finalbody=final):
                return self._block([*body, *orelse, *final]) or bool(statement.handlers)
            case ast.With():
                return self._with(statement)
        return True

    def _return(self, value: Value | None) -> None:
        earlier = self.flow.returned
        if value and not (earlier and value is NOTHING):
            self.flow.returned = either(earlier, value) if earlier else value
            self.returns_a_detach |= not value.graph and any(isinstance(part, Argument) for part in value.memory)

    def _with(self, statement: ast.With) -> bool:
        outer, contexts = self.grad_enabled, [item.context_expr for item in statement.items]
        is_on = outer or "enable_grad" in map(last_name, contexts)
        self.grad_enabled = is_on and not any(map(turns_gradients_off, contexts))
        for target in filter(None, (item.optional_vars for item in statement.items)):
            self.bind(target, NOTHING, statement)
        is_reached = self._block(statement.body)
        self.grad_enabled = outer and not self.is_evaluating
        return is_reached

    def _assignment(self, statement: ast.stmt, targets: list[ast.expr], node: ast.expr) -> None:
        value = self.value(node)
        if isinstance(targets[0], ast.Attribute) and targets[0].attr == "requires_grad":
            self.switch(targets[0].value, is_constant(node, True))
        if self.has_backward and isinstance(node, ast.BinOp) and (name := dotted(targets[0])):
            terms = list(_terms(node))
            graphs = [self.flow.values.get(term, NOTHING).graph for term in terms if dotted(term) != name]
            if len(graphs) < len(terms):  # it adds to itself, or blends with itself
                old = self.variable(name)
                self.add_up(Spot(self.procedure, statement), name, old.graph, joined(graphs), value.graph)
        for target in targets:
            self.bind(target, value, statement)

    def _if(self, statement: ast.If) -> bool:
        self.value(statement.test)
        return self._branches(statement, [statement.body, statement.orelse], training_side(statement.test))

    def _branches(self, test: ast.stmt, blocks: list[list[ast.stmt]], training: int | None = None) -> bool:
        ends = {}
        for side, block in enumerate(blocks):
            with self.in_branch(test, side, training):
                mark = len(self.journal)
                is_reached, changes = self._block(block), self.undo(mark)
            if is_reached:
                ends[side] = changes
            else:
                self.left.add((test, side))
        if training not in (None, *ends):
            self.is_evaluating, self.grad_enabled = True, False
        for name in {name: None for changes in ends.values() for name in changes}:
            before = self.variable(name)
            values = {side: changes.get(name, before) for side, changes in ends.items()}
            # A restart under one condition may well go with a backward under another.
            is_sure = not self.has_backward or before is NOTHING or all(name in changes for changes in ends.values())
            self.assign(name, self.merged(test, values, is_sure, training))
        return bool(ends)

    def _loop(self, loop: ast.For | ast.While) -> None:
        members = self.value(loop.iter if isinstance(loop, ast.For) else loop.test)
        self.time = start = self.time + 1
        for _ in range(2 if len(self.loop_starts) < REPEATED_LOOP_DEPTH else 1):
            self.time += 1
            self.loop_starts.append((start, self.time))
            self.members = {}
            if isinstance(loop, ast.For):
                self.bind(loop.target, self.member(members), loop)
            goes_on = self._block(loop.body)
            self.loop_starts.pop()
            if not goes_on:
                break

    def _augmented(self, statement: ast.AugAssign) -> None:
        node = statement.target
        target, operand, spot = self.value(node), self.value(statement.value), Spot(self.procedure, statement)
        is_plain = target.is_plain or target is NOTHING or operand.is_container
        if is_plain or isinstance(statement.op, ast.MatMult):  # these rebind, or hold no tensor
            result = self.arithmetic(statement, statement.op, target, operand)
            self.flow.writes.setdefault(statement, []).append(
                Write(spot, "", target, operand, aliases=self.aliases_of(target, dotted(node)))
            )
        else:
            symbol, names = facts.OPERATORS[type(statement.op)]
            write = Write(spot, f"`{symbol}`", target, operand)
            held_as = "" if isinstance(node, ast.Subscript) else dotted(node)
            result = self.in_place(write, names.split()[0], [target, operand], held_as)
        if isinstance(statement.op, ast.Add):
            self.add_up(spot, dotted(node), target.graph, operand.graph, result.graph)
        if isinstance(node, ast.Subscript):
            self._update_item(statement, node, result, was_written=not is_plain)
        elif is_plain or not (name := attribute_of_self(node)):
            self.bind(node, result, statement)
        else:
            self.assign(f"self.{name}", result)

    def _update_item(self, statement: ast.stmt, node: ast.Subscript, result: Value, was_written: bool) -> None:
        """`x[i] += y` stores its result in `x`, which is a second write unless `x[i]` is a view."""
        whole = self.flow.values[node.value]
        if not was_written or set(whole.memory).isdisjoint(result.memory) or result.may_be_copy:
            self.bind(node, result, statement)
