"""Without an overlay, the guard gets into a Python process through PYTHONPATH. Finds commands that keep it out."""

import os
import re

from verifier.errors import CannotRun
from verifier.plan import Job
from verifier.sandbox.job_text import read

IGNORES_PATH = re.compile(rb"^[^#\n]*\bpython[\d.]*(?: -[A-Za-z]+)*? (-[bBdOPqsuv]*[EIS]\w*)", re.MULTILINE)
REPLACES_PATH = re.compile(rb"^[^#\n]*\bPYTHONPATH=(?!.*\$\{?PYTHONPATH)", re.MULTILINE)


def refuse_unguarded(job: Job) -> None:
    """Such a run could save nothing outside the project, and would leave no trace to judge."""
    scripts = [read(job.cwd / word) for word in job.command[:3] if word.endswith(".sh")]
    for text in (b" ".join(map(os.fsencode, job.command)), *scripts):
        if found := IGNORES_PATH.search(text):
            raise CannotRun(f"with `python {found[1].decode()}` fixgraph can neither guard nor watch a run. Drop it.")
        if REPLACES_PATH.search(text):
            raise CannotRun(
                "the command replaces PYTHONPATH, through which fixgraph guards and watches a run. "
                "Add to it instead, as in PYTHONPATH=$PYTHONPATH:src, or set it before you start fixgraph."
            )
