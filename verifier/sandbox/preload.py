"""Decides whether a run may be forked from a process that has imported torch already."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from verifier.plan import Job
from verifier.sandbox.job_text import read

IMPORTS_TORCH = re.compile(rb"^(import|from) torch\b", re.MULTILINE)
# CUDA_VISIBLE_DEVICES and its like are read when CUDA starts, which the server never lets it do.
READ_AT_IMPORT = re.compile(
    rb"""(?:["']|env )(?:(?:PY)?TORCH|(?:G?OMP|KMP|MKL|OPENBLAS|GOTO|BLIS|NPY|NUMPY|ATEN|DNNL|ONEDNN|AOT|INDUCTOR"""
    rb"""|TRITON|KINETO|SYMPY|MPMATH|TQDM)_|(?:TMPDIR|TEMP|TMP)["'=])"""
)
CHANGES_IMPORT = re.compile(
    rb"sys\.(path|meta_path|modules)(\.insert|\.remove|\.pop|\s*=[^=]|\[.*\]\s*=[^=])"
    rb"|environ(\.update|\s*\|=|\[\w+\]\s*=[^=]|\.setdefault\(\w)|load_dotenv|monkey_?\.?patch|isaacgym"
)


def suits(job: Job, sources: Sequence[bytes]) -> bool:
    """What only the interpreter can tell, such as a shadowed module, is left to the server."""
    if sys.platform != "linux" or job.shared or not _is_plain_python(job):
        return False
    return job.is_harness or (any(b"torch" in source for source in sources) and not prepares_import(sources))


def prepares_import(sources: Iterable[bytes]) -> bool:
    """Whether any of them may do something that has to come before the import of torch."""
    return any(
        (re.search(rb"environ|putenv|%env|%set_env", source) and READ_AT_IMPORT.search(source))
        or CHANGES_IMPORT.search(IMPORTS_TORCH.split(source, maxsplit=1)[0])
        for source in sources
    )


def _is_plain_python(job: Job) -> bool:
    name, words = Path(job.command[0]).name, [word for word in job.command[1:] if word != "-u"]
    if name == "pytest":
        return _starts_with(job, rb"#!\S*/python[\d.]*\n")
    if not (re.fullmatch(r"python[\d.]*", name) and words and _starts_with(job, rb"\x7fELF")):  # not a wrapper
        return False
    return words[0] == "-m" or words[0].endswith(".py") or bool(job.notebooks)


def _starts_with(job: Job, pattern: bytes) -> bool:
    word = str(job.cwd / job.command[0]) if os.sep in job.command[0] else job.command[0]
    program = shutil.which(word, path=job.environment.get("PATH"))
    return bool(program and re.match(pattern, read(Path(program), 512)))
