"""Makes a program of what a kernel has run: a notebook whose cell N is `In [N]`, if the failing cell depends on it."""

import ast
import difflib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from codemods.analysis.cell_dependencies import CellDependencies
from codemods.analysis.changed_variables import Mutations
from codemods.analysis.training_scripts import training_statements
from codemods.source.file import Source
from codemods.source.file_set import Sources
from codemods.source.nodes import last_line
from codemods.source.notebooks import LINE
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.kernel.magic import KNOWN_ERRORS
from fixgraph.kernel.session import CellError, Execution, KernelSession

NAME = "kernel-history.ipynb"
LIKENESS = 0.7  # from which one text is taken for an earlier version of another
WRITES_A_FILE = re.compile(r"\s*%%(writefile|file)\b")  # which is on disk by now, and may be edited there


def notebook_of(path: Path, texts: Mapping[int, str]) -> Source:
    numbers = range(1, max(texts, default=0) + 1)
    cells = [{"cell_type": "code" if number in texts else "raw", "source": texts.get(number, "")} for number in numbers]
    return Source(path, json.dumps({"cells": cells}).encode())


def notebook_without(source: Source, counts: Collection[int]) -> Source:
    cells = source.notebook.cells if source.notebook else {}
    return notebook_of(source.path, {count: cell.stored.text for count, cell in cells.items() if count not in counts})


def is_of_autograd(error: CellError | None) -> bool:
    return bool(error and KNOWN_ERRORS.search(error.message))


def inputs(counts: list[int]) -> str:
    return ", ".join(f"In [{count}]" for count in counts)


@dataclass(frozen=True)
class KernelProgram:
    source: Source
    target: Execution
    may_fail: list[int]
    notes: list[str]
    dependencies: CellDependencies
    trainings: dict[int, set[int]]  # the other cells that have trained, each with those that made what it trained

    @property
    def counts(self) -> list[int]:
        return [*self.source.notebook.cells] if self.source.notebook else []


class History:
    def __init__(self, session: KernelSession, folder: Path, files: Mapping[Path, bytes], wanted: int | None) -> None:
        """`files` are those of the project that the kernel has imported."""
        self.path = folder / NAME
        ran = {one.count: one for one in session.executions if not WRITES_A_FILE.match(one.text)}
        self.source = notebook_of(self.path, {count: one.text for count, one in ran.items()})
        assert self.source.notebook
        self.executions = {count: ran[count] for count, cell in self.source.notebook.cells.items() if not cell.error}
        self.training = {*training_statements(Project(Sources(files, [self.source])), self.source)}
        self.trains = {cell for cell, its in self.source.statements_by_cell.items() if self.training.intersection(its)}
        self.mutations = Mutations(session.state, session.data)
        self.own_modules = {name for name, path in session.modules.items() if path.resolve() in files}
        self.target = self._target(wanted)

    def _target(self, wanted: int | None) -> Execution:
        found = [one for one in self.executions.values() if is_of_autograd(one.error) or one.count in self.trains]
        if wanted is not None and wanted not in self.executions:
            raise FixgraphError(f"this kernel has run no Python cell In [{wanted}]")
        if wanted is None and not found:
            raise FixgraphError("no cell has failed with an autograd error, and none trains. Run the training first")
        return found[-1] if wanted is None else self.executions[wanted]

    def has_failed(self, count: int, error: str) -> None:
        """A run has shown what the kernel has forgotten."""
        self.executions[count] = replace(
            self.executions[count], error=CellError("RuntimeError", error, None), is_known=True
        )

    def program(self, is_sliced: bool = True) -> KernelProgram:
        """The cells that the target depends on, or else all, for what the source does not show."""
        target = self.target
        executions = {count: self._as_guessed(one) if is_sliced else one for count, one in self.executions.items()}
        texts = {count: one.text if count == target.count else self._that_ran(one) for count, one in executions.items()}
        stopped = [count for count, one in executions.items() if one.error and not _cannot_be_repeated(one.error)]
        dependencies = CellDependencies(notebook_of(self.path, texts), self.mutations, stopped, self.own_modules)
        counts = dependencies.behind(target.count) if is_sliced else [count for count in texts if count <= target.count]
        may_fail = [count for count in counts[:-1] if count in stopped or not executions[count].is_known]
        trainings = self._trainings(executions)
        notes = [f"the program was {inputs(counts)}" + ", in this order" * (len(counts) > 1)]
        for count in sorted({*counts[:-1], *(one for one in trainings if trainings[one] & {*counts})}):
            error, is_cut = executions[count].error, texts[count] != executions[count].text
            if error and _cannot_be_repeated(error) and is_cut and count < target.count:
                how = "was interrupted" if error.name == "KeyboardInterrupt" else "had failed too"
                notes.append(f"In [{count}] {how}, so the runs left it out from that statement on")
        source = notebook_of(self.path, {count: texts[count] for count in counts})
        return KernelProgram(source, target, may_fail, notes, dependencies, trainings)

    @cached_property
    def _makers(self) -> dict[int, set[int]]:
        """For each other cell that trains, itself and those that made what it trains."""
        whole = CellDependencies(self.source, self.mutations, (), self.own_modules)
        return {
            cell: {cell, *(value.cell for value in whole.reads[cell] if cell in value.changed_in)}
            for cell in self.trains - {self.target.count}
        }

    def _trainings(self, executions: Mapping[int, Execution]) -> dict[int, set[int]]:
        """Also an interrupted one, which is not in the program."""
        return {
            cell: makers
            for cell, makers in self._makers.items()
            if cell in executions
            and not is_of_autograd(executions[cell].error)
            and not self._never_began(executions[cell])
        }

    def _as_guessed(self, execution: Execution) -> Execution:
        """A cell that trains and was run again, perhaps after an edit, has most likely failed as the target has."""
        is_open = not execution.is_known and execution.count < self.target.count and is_of_autograd(self.target.error)
        if is_open and difflib.SequenceMatcher(None, execution.text, self.target.text).ratio() >= LIKENESS:
            return replace(execution, error=self.target.error and replace(self.target.error, line=None))
        return execution

    def _never_began(self, execution: Execution) -> bool:
        """A typing error within the cell's first training is taken to have ended that in its first step."""
        if not (execution.error and execution.error.name in ("NameError", "AttributeError", "TypeError")):
            return False
        first = next(s for s in self.source.statements_by_cell[execution.count] if s in self.training)
        failing = self._failing(execution, execution.error)
        return failing is not None and failing.lineno <= first.lineno

    def _failing(self, execution: Execution, error: CellError) -> ast.stmt | None:
        own = self.source.statements_by_cell[execution.count]
        if error.line and not execution.text.lstrip().startswith("%%"):
            blank = next(index for index, text in enumerate(LINE.findall(execution.text)) if text.strip())
            return next((s for s in own if last_line(s) >= own[0].lineno + error.line + blank), None)
        return next((s for s in own if s in self.training and _cannot_be_repeated(error)), None)

    def _that_ran(self, execution: Execution) -> str:
        """With the statement that has failed, if it will fail again at the same point."""
        if not (error := execution.error) or (failing := self._failing(execution, error)) is None:
            return execution.text
        own = self.source.statements_by_cell[execution.count]
        last = own[own.index(failing) - 1] if _cannot_be_repeated(error) else failing
        return "".join(LINE.findall(execution.text)[: last_line(last) - own[0].lineno])


def _cannot_be_repeated(error: CellError) -> bool:
    """A run ends at an autograd error, and with the fix it would go on where the kernel has stopped."""
    return is_of_autograd(error) or error.name in ("KeyboardInterrupt", "OutOfMemoryError")
