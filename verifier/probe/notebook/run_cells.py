"""`python -m _fixgraph_probe.notebook.run_cells train.ipynb`, where that file holds the notebook's script."""

import builtins
import json
import os
import sys
import types

from ..instrument.imports import after_import
from ..schema.guard_settings import NOTEBOOK_VARIABLE, NotebookSettings
from ..snapshot.continuation import Resumed
from .shell import Shell, display


def _use_plain_bars(widgets: types.ModuleType) -> None:
    """Those for notebooks need ipywidgets."""
    plain = sys.modules["tqdm.std"]
    vars(widgets).update(tqdm=plain.tqdm, tqdm_notebook=plain.tqdm, trange=plain.trange, tnrange=plain.trange)


def main() -> None:
    del sys.argv[0]
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    path, settings = os.path.abspath(sys.argv[0]), NotebookSettings(*json.loads(os.environ.pop(NOTEBOOK_VARIABLE)))
    shell = Shell(vars(module), path, settings)
    sys.path[0] = ""  # as in a kernel, so that imports follow `%cd`
    os.environ["MPLBACKEND"] = "Agg"  # a window would wait to be closed
    vars(module)["get_ipython"] = shell.stand_ins["get_ipython"]  # not a builtin, or libraries would look for a kernel
    vars(builtins).update(__magic__=shell.magic, display=display)
    after_import({"tqdm.notebook": _use_plain_bars})
    if settings.first_folder:
        os.chdir(settings.first_folder)
    try:
        try:
            return shell.run(path)
        except Resumed as resumed:
            resumed.caught()
            rest = resumed.statements
        shell.execute(rest, path)
    except Exception as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


if __name__ == "__main__":
    main()
