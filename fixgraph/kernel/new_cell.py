"""The cell that brings a fix into the kernel. It repeats what has to run again, and keeps the work of other cells."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from codemods.analysis.training_scripts import reached_from
from codemods.source.file import Source
from codemods.source.magics import AROUND_PYTHON
from codemods.source.nodes import keyword, last_line, last_name, walk_scope
from codemods.source.outline import Function
from codemods.source.project import Project
from fixgraph.kernel.program import KernelProgram, inputs

WRITES_A_FILE = re.compile(
    r"save\w*|dump|write\w*|to_(csv|parquet|pickle|json|excel)|remove|unlink|rmtree|move|copyfile"
)
SWITCH_AUTOGRAD_ON = "import torch\ntorch.set_grad_enabled(True)  # the failed cell has left it off"


@dataclass(frozen=True)
class NewCell:
    text: str
    advice: str
    is_safe: bool = True  # to add to the notebook, where a click runs it


@dataclass(frozen=True)
class CellWriter:
    """One cell for them all, as JupyterLab takes only one from a kernel."""

    program: KernelProgram
    project: Project  # with the edits
    failed: Mapping[int, int]  # the line at which a cell has raised
    is_autograd_off: bool

    @property
    def edited(self) -> Source:
        return self.project.sources[self.program.source.path]

    @cached_property
    def repaired(self) -> list[int]:
        return [
            count for count in self.program.counts if _typed(self.edited, count) != _typed(self.program.source, count)
        ]

    def after_a_restart(self) -> NewCell:
        counts = self.program.counts
        return self._cell("Restart the kernel, which still has the old code, and run", counts, self.at_stake(counts))

    def in_this_kernel(self) -> NewCell:
        program, target = self.program, self.program.target.count
        counts = program.dependencies.to_repeat(program.counts, [*self.repaired, target])
        if not (at_stake := self.at_stake(counts)):
            return self._cell("Run", counts, [])
        later = [count for count in program.counts if count > min(max(at_stake), target - 1)]
        swaps = [self._swap(count) for count in self.repaired if count not in later]
        if not all(swaps):
            return self._cell("Run", counts, at_stake)
        cell = self._cell("Run", program.dependencies.to_repeat(later, {*self.repaired, target} & {*later}), [], swaps)
        kept = f" It goes on from the weights as they are now, so that the work of {inputs(at_stake)} is kept."
        return NewCell(cell.text, cell.advice + kept)

    def _cell(self, verb: str, counts: list[int], at_stake: list[int], swaps: list[str] | None = None) -> NewCell:
        parts = {count: text for count in counts if (text := self._text_of(count))}
        again, repaired = [count for count in parts if count not in self.repaired], self.repaired
        advice = f"{verb} the new cell below." if not at_stake else f"{verb} the cell under `The new cell`."
        advice += f" It holds the repaired {inputs(repaired)}." * bool(repaired)
        advice += f" It repeats {inputs(again)}, which must run again." * bool(again)
        advice += f" To keep the fix, make the same edit in your own cell{'s' * (len(repaired) > 1)}." * bool(repaired)
        if at_stake:
            loss = f"The fix needs a fresh start, which replaces the weights or files from {inputs(at_stake)}"
            advice = f"{loss}, so no cell was added. Save what you need first. {advice}"
        text = "\n\n".join([*[SWITCH_AUTOGRAD_ON] * self.is_autograd_off, *(swaps or ()), *parts.values()])
        return NewCell(text, advice, not at_stake)

    def _text_of(self, count: int) -> str:
        """An earlier cell's shell lines have done their work."""
        lines = _typed(self.edited, count)[: self.failed.get(count, 1 << 30) - 1]
        is_done = count != self.program.target.count
        code = "".join(line for line in lines if not (AROUND_PYTHON.match(line) or (is_done and line.startswith("!"))))
        code = re.sub(r"\A\s*\n", "", code).rstrip()
        heading = (
            f"# In [{count}]{', repaired' * (count in self.repaired)}{', up to its error' * (count in self.failed)}"
        )
        return f"{heading}\n{code}" * bool(code)

    def at_stake(self, counts: list[int]) -> list[int]:
        """The cells whose training or files would be lost, if these ran again."""
        trained = {cell for cell, makers in self.program.trainings.items() if makers.intersection(counts)}
        writing = {count for count in counts if count != self.program.target.count and self._writes_a_file(count)}
        return sorted(trained | writing)

    def _writes_a_file(self, count: int) -> bool:
        code = ast.Module(self.edited.statements_by_cell[count], [])
        nodes = (node for _, scope, _ in reached_from(self.project, self.edited, code) for node in walk_scope(scope))
        return any(_writes(node) for node in nodes if isinstance(node, ast.Call))

    def _swap(self, count: int) -> str:
        """Gives the cell's functions their new code, in the objects that exist. Empty if more than that has changed."""
        old, new = (source.statements_by_cell[count] for source in (self.program.source, self.edited))
        changed = [
            (before, after) for before, after in zip(old, new, strict=False) if ast.dump(before) != ast.dump(after)
        ]
        parts, names = [], [[*_changed_functions(before, after)] for before, after in changed]
        if len(old) != len(new) or not all(its and all(its) for its in names):
            return ""
        for (_, definition), functions in zip(changed, names, strict=True):
            name, first = (
                getattr(definition, "name", ""),
                min(n.lineno for n in ast.walk(definition) if hasattr(n, "lineno")),
            )
            text = "\n".join(self.edited.lines[first - 1 : last_line(definition)])
            lines = [f"_old{function[len(name) :]}.__code__ = {function}.__code__" for function in functions]
            parts += [f"_old = {name}", text, "# The objects that exist get the fix too.", *lines, f"{name} = _old"]
        return "\n".join([f"# In [{count}], repaired", *parts])


def _typed(source: Source, count: int) -> list[str]:
    assert source.notebook
    cell = source.notebook.cells[count]
    return [line.removeprefix(cell.margin) for line in cell.typed]


def _writes(call: ast.Call) -> bool:
    mode = getattr(keyword(call, "mode", 1), "value", "") if last_name(call) == "open" else ""
    return bool(WRITES_A_FILE.fullmatch(last_name(call)) or {*str(mode)} & {*"wax"})


def _changed_functions(old: ast.stmt, new: ast.stmt) -> Iterator[str]:
    """Their dotted names, and an empty one for each change that new code alone does not bring about."""
    if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef) and len(old.body) == len(new.body):
        pairs = (pair for pair in zip(old.body, new.body, strict=True) if ast.dump(pair[0]) != ast.dump(pair[1]))
        yield from (name and f"{new.name}.{name}" for pair in pairs for name in _changed_functions(*pair))
    elif isinstance(old, Function) and isinstance(new, Function):
        is_plain = not (old.decorator_list or new.decorator_list) and ast.dump(old.args) == ast.dump(new.args)
        yield new.name * (is_plain and old.name == new.name != "__init__")
    else:
        yield ""
