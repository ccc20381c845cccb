"""Refuses a job that the sandbox cannot contain, and explains denials and the flags that allow them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from verifier.exceptions import CannotRun, NotAllowed
from verifier.plan import Job
from verifier.sandbox.denials import Denial, DenialKind
from verifier.sandbox.isolation import Isolation
from verifier.sandbox.job_text import read

NETWORK, UNCONTAINED = "allow-network", "allow-uncontained"
SEVERAL_MACHINES = re.compile(r"--(nnodes|num[_-]machines|num[_-]nodes)[= ](?![01]\b)\d")
REAL = "in each run, so uploads and messages are sent several times"
MOST_NAMED = 3
RENDEZVOUS_LINES = 15  # from the end of the output, which are searched for one


def _needs_the_network(reason: str, output: str = "") -> NotAllowed:
    advice = f"Pass --{NETWORK} to let it reach servers. It then does so {REAL}."
    return NotAllowed(NETWORK, reason, f"Let it reach servers? It then does so {REAL}.", advice, output)


def require_for_the_command(job: Job) -> None:
    for path in job.allowed.writes:
        if not path.exists():
            raise CannotRun(f"allow-write, as a flag or a setting, names {path}: no such file or folder")
        if _overlaps_the_project(path, job):
            raise CannotRun(f"allow-write, as a flag or a setting, names {path}: it must lie apart from {job.project}")
    if not job.allowed.network and (job.shared or SEVERAL_MACHINES.search(" ".join(job.command))):
        raise _needs_the_network("a job on several machines needs the network, which runs do not get by default")


def granted(job: Job) -> Iterator[str]:
    """What the user has allowed, to be shown each time, since somebody else may have written the setting."""
    if job.allowed.network:
        yield "the runs may reach servers, and what they send is real"
    if job.allowed.writes:
        yield f"the runs' writes to {', '.join(map(str, job.allowed.writes))} are real"


def _overlaps_the_project(path: Path, job: Job) -> bool:
    return job.project.is_relative_to(path) or path.is_relative_to(job.project)


def require_for_the_system(job: Job, isolation: Isolation) -> str:
    """Returns what is real because this system cannot stop it, once the user has allowed that."""
    real = []
    if not (isolation.supervised or job.allowed.network):
        real.append("requests to servers, such as uploads and messages")
    if not (isolation.supervised or isolation.overlay):
        real.append(
            "changes that native code or a shell command makes to /dev/shm, or to a file's mode or times"
            if isolation.landlock
            else "writes and deletions by native code or a shell command, except to the project's small files"
        )
    gap = f"this system cannot contain the runs, so these are real in each of them: {'; and '.join(real)}" * bool(real)
    if gap and not job.allowed.uncontained:
        question = f"Run `{shlex.join(job.command)}` all the same?"
        raise NotAllowed(UNCONTAINED, gap, question, f"Nothing was run. Pass --{UNCONTAINED} to run all the same.")
    return gap


def stopped_by(denial: Denial, ending: str, output: str, raw_output: str, job: Job, has_overlay: bool) -> Exception:
    """`output` is quoted. `raw_output` still has torch's frames, which show a rendezvous."""
    if denial.kind is DenialKind.SERVER:
        reason = f"the program could not reach {denial}, and {ending}. A run reaches only the servers that it starts"
        tail = "\n".join(raw_output.splitlines()[-RENDEZVOUS_LINES:])
        several = ", and no other machine of the job" * bool(re.search(r"c10d|rendezvous|slurm|srun", tail))
        return _needs_the_network(reason + several, output)
    if denial.kind is DenialKind.FILE:
        reason = f"could not change {denial}, and {ending}. {_advice_on(Path(denial.target), job, has_overlay)}"
    else:
        reason = f"could not signal process {denial}, and {ending}. A run may signal only the processes that it starts"
    return CannotRun(f"the program {reason}. Its output ends:\n{output}")


def _advice_on(path: Path, job: Job, has_overlay: bool) -> str:
    """Advice on a denied write. It names the folder, which a database or a new file needs too."""
    folder = next(parent for parent in path.parents if os.path.isdir(parent))
    place = path if path.is_char_device() or path.is_fifo() or path.is_dir() else folder
    ways = ["give it a path relative to the project, or one under $TMPDIR"] * (not path.is_char_device())
    if path.is_relative_to(job.project):  # the copy has a link there, which the program has got past
        ways = ["name it by a relative path from where the job starts, with no `cd` into its folder"]
    if not has_overlay and not path.is_char_device():
        ways.append("drop --no-overlay" if not job.overlay else "run where user namespaces are allowed")
    if not _overlaps_the_project(place, job):
        ways.append(f"pass --allow-write {shlex.quote(str(place))}, which makes the writes there real")
    return f"Such a write cannot be redirected to the scratch folder, so it is denied. To go on, {', or '.join(ways)}"


def about(denials: Sequence[Denial]) -> Iterator[str]:
    """The report's notes on what the runs were denied."""
    sentences = {
        DenialKind.SERVER: f"the runs could not reach {{}}, so nothing was sent there; --{NETWORK} lets them",
        DenialKind.FILE: "the runs could not change {}, as such writes cannot be redirected; "
        "--allow-write makes them real",
        DenialKind.PROCESS: "the runs could not signal process {}, which they did not start",
    }
    for kind, sentence in sentences.items():
        first = {denial.target: denial for denial in reversed(denials) if denial.kind is kind}
        if named := [str(denial) for denial in reversed(first.values())]:
            more = " and others" * (len(named) > MOST_NAMED)
            yield sentence.format(", ".join(named[:MOST_NAMED]) + more)


IGNORES_PATH = re.compile(rb"^[^#\n]*\bpython[\d.]*(?: -[A-Za-z]+)*? (-[bBdOPqsuv]*[EIS]\w*)", re.MULTILINE)
REPLACES_PATH = re.compile(rb"^[^#\n]*\bPYTHONPATH=(?!.*\$\{?PYTHONPATH)", re.MULTILINE)


def refuse_unguarded(job: Job) -> None:
    """Refuses a command that ignores or replaces PYTHONPATH, through which the guard and the probe are loaded."""
    scripts = [read(job.cwd / word) for word in job.command[:3] if word.endswith(".sh")]
    for text in (b" ".join(map(os.fsencode, job.command)), *scripts):
        if found := IGNORES_PATH.search(text):
            raise CannotRun(f"with `python {found[1].decode()}` fixgraph can neither guard nor watch a run. Drop it.")
        if REPLACES_PATH.search(text):
            raise CannotRun(
                "the command replaces PYTHONPATH, through which fixgraph guards and watches a run. "
                "Add to it instead, as in PYTHONPATH=$PYTHONPATH:src, or set it before you start fixgraph."
            )
