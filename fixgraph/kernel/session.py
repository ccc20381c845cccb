"""Reads from a live kernel what it has run and what it holds. It calls none of the user's code, and changes nothing."""

import gc
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

ESCAPES = re.compile(r"\x1b\[[0-9;]*m")
FIRST_FRAME = re.compile(r"In ?\[\d+\], line (\d+)")
CODE = (type, ModuleType, FunctionType, BuiltinFunctionType)
DATA_PACKAGES = {"builtins", "collections", "numpy", "pandas", "pathlib"}
MOST_OBJECTS = 3000  # that are looked at for each variable


@dataclass(frozen=True)
class CellError:
    name: str
    message: str
    line: int | None  # in the cell, without any blank lines at its top

    @classmethod
    def of(cls, error: BaseException) -> "CellError":
        return cls(type(error).__name__, str(error), next((line for _, line in _cell_frames(error)), None))


@dataclass(frozen=True)
class Execution:
    count: int  # as in `In [3]`
    text: str
    error: CellError | None
    is_known: bool  # whether it has failed. IPython 8 forgets that, unless the extension was loaded


@dataclass(frozen=True)
class KernelSession:
    executions: list[Execution]
    first_folder: Path
    state: set[str]  # the variables that hold weights, a graph or an optimizer
    data: set[str]  # those that hold tensors, arrays, tables and containers
    modules: dict[str, Path]  # the files of all that is imported
    uploads: list[str]
    gpu_bytes: int
    is_autograd_off: bool


def session_of(shell: Any, outcomes: Mapping[int, CellError | None]) -> KernelSession:
    """`outcomes` are those of the cells that have run since the extension was loaded."""
    variables = {
        name: value for name, value in [*shell.user_ns.items()] if not re.fullmatch(r"_[_i\d]*|In|Out|_.h", name)
    }
    files = (
        (name, vars(module).get("__file__")) for name, module in [*sys.modules.items()] if type(module) is ModuleType
    )
    torch = sys.modules.get("torch")
    return KernelSession(
        executions=[*_executions(shell, outcomes)],
        first_folder=Path(os.path.realpath(shell.starting_dir)),
        state={name for name, value in variables.items() if torch and _holds_state(value, torch)},
        data={name for name, value in variables.items() if _is_data(value, torch)},
        modules={name: Path(file) for name, file in files if isinstance(file, str)},
        uploads=[name for value in variables.values() if _is_an_upload(value) for name in value],
        gpu_bytes=torch.cuda.memory_reserved() if torch and torch.cuda.is_initialized() else 0,
        is_autograd_off=bool(torch and not torch.is_grad_enabled()),
    )


def _executions(shell: Any, outcomes: Mapping[int, CellError | None]) -> Iterator[Execution]:
    history = shell.history_manager
    stored, errors = getattr(history, "exceptions", None), _last_error(history.input_hist_parsed)
    for count, error in (stored or {}).items():
        line = FIRST_FRAME.search(ESCAPES.sub("", "".join(error["traceback"])))
        errors.setdefault(count, CellError(error["ename"], error["evalue"], line and int(line[1])))
    for count, text in enumerate(history.input_hist_raw):
        is_known = stored is not None or count in outcomes or count in errors
        if text.strip():
            yield Execution(count, text, outcomes.get(count, errors.get(count)), is_known)


def _last_error(transformed: list[str]) -> dict[int, CellError]:
    """A cell's frame leads to its text. Of several runs of that text, it is taken to be the last."""
    error = getattr(sys, "last_value", None)
    files = [frame.f_code.co_filename for frame, _ in _cell_frames(error)] if error else []
    text = "".join(linecache.getlines(files[0])).strip() if files else ""
    counts = [count for count, cell in enumerate(transformed) if text and cell.strip() == text]
    return {counts[-1]: CellError.of(error)} if error and counts else {}


def _cell_frames(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    frames = traceback.walk_tb(error.__traceback__)
    return ((frame, line) for frame, line in frames if frame.f_code.co_name.startswith(("<module>", "<cell line")))


def _holds_state(variable: object, torch: Any) -> bool:
    pending, seen = [variable], {id(variable)}
    for value in pending:
        kind = type(value)
        if issubclass(kind, torch.optim.Optimizer | torch.nn.Parameter):
            return True
        if issubclass(kind, torch.Tensor):
            if torch._C._TensorBase.requires_grad.__get__(value):
                return True
        elif not issubclass(kind, CODE) and not str(kind.__module__).startswith(("IPython", "ipykernel")):
            inner = [one for one in gc.get_referents(value)[: MOST_OBJECTS - len(pending)] if id(one) not in seen]
            pending += inner
            seen.update(map(id, inner))
    return False


def _is_data(value: object, torch: Any) -> bool:
    kind = type(value)
    is_a_tensor = bool(torch) and issubclass(kind, torch.Tensor)
    return is_a_tensor or str(kind.__module__).partition(".")[0] in DATA_PACKAGES


def _is_an_upload(value: Any) -> bool:
    """What Colab's `files.upload` returns."""
    return type(value) is dict and all(
        type(name) is str and type(content) is bytes and os.path.isfile(name) for name, content in value.items()
    )
