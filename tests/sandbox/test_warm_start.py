"""A run forked from a process that has imported torch gives what a fresh start gives."""

import json
import sys

import pytest
from sandboxed import both_ways, job_in, lay_out, output_of, printed

from verifier.plan import Plan
from verifier.run.runner import Runner
from verifier.sandbox.sandbox import Sandbox

DESCRIBES_ITSELF = """\
import sys
warm = "torch" in sys.modules
import atexit, inspect, json, os, random, signal
import numpy, torch, helper

model = torch.nn.Linear(2, 1)
for batch in torch.utils.data.DataLoader(torch.randn(4, 2), shuffle=True, num_workers=1):
    model(batch).sum().backward()
facts = {
    "numbers": [random.random(), numpy.random.rand(), numpy.random.default_rng().random(), hash("text")],
    "gradient": model.weight.grad.tolist(),
    "start": [__name__, sys.argv, len(inspect.stack()), sys.stdin.read(), os.getsid(0) == os.getpid()],
    "places": [os.path.relpath(path) for path in (__file__, sys.path[0], helper.__file__)],
    "process": [str(signal.getsignal(signal.SIGINT)), os.getuid(), torch.get_num_threads()],
    "helper": helper.VERSION,
    "left over": [hasattr(torch, "touched"), os.path.exists("touched"), "FIXGRAPH_SERVE" in os.environ],
}
torch.touched = open("touched", "w")
atexit.register(print, json.dumps([warm, facts]))
"""
LEAVES_WORK_FOR_THE_END = """\
import sys
print("warm" if "torch" in sys.modules else "fresh")
import atexit, ctypes, os, threading, torch

libc = ctypes.CDLL(None)
libc.fdopen.restype = libc.strdup.restype = ctypes.c_void_p
libc.fputs(b"C's stream\\n", ctypes.c_void_p(libc.fdopen(os.dup(1), b"w")))
libc.__cxa_atexit(libc.puts, ctypes.c_void_p(libc.strdup(b"C's handler")), None)
unflushed = open(os.dup(1), "w")
unflushed.write("Python's file\\n")
atexit.register(print, "Python's handler")
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
sys.exit(7)
"""
SAYS_HOW_IT_STARTED = "import sys\nprint('warm' if 'torch' in sys.modules else 'fresh')\n"


@both_ways
def test_each_fork_equals_a_fresh_start(overlay, tmp_path):
    lay_out(tmp_path, {"main.py": DESCRIBES_ITSELF, "helper.py": "VERSION = 1"})
    staged = {tmp_path / "helper.py": b"VERSION = 2"}

    with Sandbox(job_in(tmp_path, overlay, sys.executable, "main.py", "an argument")) as sandbox:
        first, second = (json.loads(printed(sandbox, files)) for files in ({}, staged))
    # Behind another program, Python is started afresh.
    warm, fresh = json.loads(output_of(job_in(tmp_path, overlay, "env", sys.executable, "main.py", "an argument")))

    assert (warm, first, second) == (False, [True, fresh], [True, fresh | {"helper": 2}])


def test_a_fork_ends_as_python_does_and_a_file_that_is_not_imported_does_not_prevent_it(tmp_path):
    unimported = "import os\nos.environ['OMP_NUM_THREADS'] = '2'\n"
    lay_out(tmp_path, {"main.py": LEAVES_WORK_FOR_THE_END, "other.py": unimported})

    with Sandbox(job_in(tmp_path, True)) as sandbox:
        run = Runner(sandbox).run(Plan(10), "")

    lines = ["warm", "thread", "Python's handler", "Python's file", "C's handler", "C's stream"]
    assert (run.crash, run.output.splitlines()) == ("exited with status 7", lines)


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "import os\nos.environ['OMP_NUM_THREADS'] = '2'\n"},
        {"main.py": "def later():\n    import settings\n", "settings.py": "import os\nos.environ.update(SETTINGS)\n"},
        {"main.py": "import sys\nsys.path.insert(0, 'vendored')\n"},
        {"main.py": "import importlib\n", "environment.py": "import isaacgym\nimport torch\n"},
        {"path/sitecustomize.py": ""},
        {"../elsewhere/sitecustomize.py": ""},
        {"sympy.py": ""},
    ],
    ids=[
        "threads",
        "settings",
        "search path",
        "isaacgym",
        "own sitecustomize",
        "other sitecustomize",
        "shadowed module",
    ],
)
def test_the_start_is_fresh_where_a_fork_could_differ(files, tmp_path):
    project = lay_out(tmp_path / "project", files | {"main.py": files.get("main.py", "") + SAYS_HOW_IT_STARTED})

    with Sandbox(job_in(project, True, PYTHONPATH=f"path:{tmp_path / 'elsewhere'}")) as sandbox:
        assert [printed(sandbox), printed(sandbox)] == ["fresh", "fresh"]


def test_after_a_version_that_needs_a_fresh_start_the_other_gets_one_too(tmp_path):
    lay_out(tmp_path, {"main.py": SAYS_HOW_IT_STARTED})
    earlier = {tmp_path / "main.py": f"import os\nos.environ['MKL_NUM_THREADS'] = '2'\n{SAYS_HOW_IT_STARTED}".encode()}

    with Sandbox(job_in(tmp_path, True)) as sandbox:
        assert [printed(sandbox, earlier), printed(sandbox)] == ["fresh", "fresh"]


def test_the_start_is_fresh_if_importing_torch_has_touched_cuda(tmp_path):
    """A stand-in for torch, since the real one cannot get into that state without a GPU."""
    cuda = "import os\npid = os.getpid()\n_is_in_bad_fork = lambda: os.getpid() != pid\n"
    files = {"torch/__init__.py": "from . import cuda", "torch/cuda.py": cuda, "torch/_dynamo.py": ""}
    lay_out(tmp_path / "library", files)
    project = lay_out(tmp_path / "project", {"main.py": SAYS_HOW_IT_STARTED})

    assert output_of(job_in(project, False, PYTHONPATH=str(tmp_path / "library"))) == "fresh"
