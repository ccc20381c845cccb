"""Redirects to the shadow tree the paths that well-known libraries pass to native code."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..instrument.imports import after_import
from .patching import change_argument
from .redirect import is_path
from .shadow import Shadow


def redirect_libraries(shadow: Shadow) -> None:
    def moved(place: Callable[[str], str]) -> Callable[..., Any]:
        return lambda file, *_: place(os.fsdecode(file)) if is_path(file) else file

    read, change = moved(lambda path: shadow.find(path).content), moved(shadow.own)
    overwrite = moved(lambda path: shadow.own(path, keep_content=False))

    def torch(package: Any) -> None:
        if not hasattr(package, "_C"):  # another module of that name
            return
        change_argument(package._C.PyTorchFileWriter, "__init__", 1, "file_name", overwrite)  # under `torch.save`
        change_argument(package._C.PyTorchFileReader, "__init__", 1, "file_name", read)
        change_argument(package, "load", 0, "f", read)  # for `mmap=True`
        change_argument(package.jit, "load", 0, "f", read)
        for module in (package._C.ScriptModule, package._C.ScriptFunction):
            change_argument(module, "save", 1, "filename", overwrite)

    def safetensors(package: Any) -> None:
        change_argument(package, "serialize_file", 1, "filename", overwrite)
        change_argument(package, "safe_open", 0, "filename", read)

    def hdf5_file(name: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        mode = args[2] if len(args) > 2 else kwargs.get("mode", "r")
        return {"r": read, "w": overwrite}.get(mode, change)(name)

    def database(name: Any, *_: Any) -> Any:
        return name if str(name).startswith((":memory:", "file:")) else change(name)

    after_import(
        {
            "torch": torch,
            "subprocess": lambda module: change_argument(module.Popen, "__init__", 10, "cwd", change),
            "safetensors": safetensors,
            "h5py": lambda h5py: change_argument(h5py.File, "__init__", 1, "name", hdf5_file),
            "sqlite3.dbapi2": lambda sqlite: change_argument(sqlite, "connect", 0, "database", database),
        }
    )
