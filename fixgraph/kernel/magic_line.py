"""What a `%fixgraph` line does: its flags, the repair, and the writing of imported files once that is asked for."""

import contextlib
import io
import pickle
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated
from xml.etree.ElementTree import tostring

import typer

from codemods.source.file_set import Sources
from codemods.source.project import Project
from fixgraph.cli import flags
from fixgraph.cli.app import options_among
from fixgraph.errors import FixgraphError
from fixgraph.kernel import output
from fixgraph.kernel.history_repair import folder_of, repair
from fixgraph.kernel.magic import Answer, MagicCall
from fixgraph.kernel.next_steps import NextStep, Replayed
from fixgraph.project.files import shown
from fixgraph.project.settings import configured
from fixgraph.project.writing import replace_files
from fixgraph.report.escaping import element
from fixgraph.report.model import Report

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
WRITE = "--write"


@dataclass(frozen=True)
class Unwritten:
    """What was shown to the user. `--write` writes just that, unless they have changed something since."""

    asked: object
    original: dict[Path, bytes]
    files: dict[Path, bytes]
    answer: Answer


@app.command()
def fixgraph(
    context: typer.Context,
    count: Annotated[
        int | None, typer.Argument(metavar="[N]", help="Repair In [N]. Default: the last that failed or trained.")
    ] = None,
    write: Annotated[
        bool, typer.Option(WRITE, help="Write the verified fixes to the files that the cells import.")
    ] = False,
    state: flags.State = None,
    choose: Annotated[
        list[int] | None, typer.Option(min=1, metavar="N", help="Take the choice with this number.")
    ] = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    steps: flags.Steps = None,
    until_failure: flags.UntilFailure = False,
    timeout: flags.Timeout = None,
    device: flags.Device = None,
    no_overlay: flags.NoOverlay = False,
    allow_network: flags.AllowNetwork = None,
    allow_write: flags.AllowWrite = None,
    allow_uncontained: flags.AllowUncontained = None,
    verbose: flags.Verbose = False,
) -> Answer:
    """Repair the cell that has failed, by running the kernel's history again in a sandbox."""
    given, (call, tell, words) = options_among(locals()), context.obj
    typed = [word for word in words if word != WRITE]
    cells = [one.text for one in call.session.executions if "%fixgraph" not in one.text]
    earlier: Unwritten | None = pickle.loads(call.unwritten) if call.unwritten else None
    if write and earlier and earlier.asked == (typed, cells):
        return _written(earlier)
    options = configured([folder_of(call.session)], **given, python=sys.executable)
    replayed = repair(call.session, count, options, tell, choose or ())
    if not replayed.files:
        return output.answer(replayed, typed, verbose)
    names, (last, *others) = ", ".join(map(shown, replayed.files)), replayed.steps
    told = Replayed(Report(Project([])) if not write else replayed.report, new_cell=replayed.new_cell)
    told.steps = [NextStep(f"The fix is written to {names}. {last.sentence}"), *others]
    original = {path: data for path, data in replayed.report.project.sources.stored.items() if path.suffix == ".py"}
    unwritten = Unwritten((typed, cells), original, replayed.files, output.answer(told, typed, verbose))
    if write:
        return _written(unwritten)
    asking = replace(replayed, new_cell=None, steps=[NextStep(f"To write the fix to {names}, run", (WRITE,)), *others])
    return replace(output.answer(asking, typed, verbose), unwritten=pickle.dumps(unwritten))


def _written(unwritten: Unwritten) -> Answer:
    replace_files(Project(Sources(unwritten.original)), unwritten.files)
    return unwritten.answer


def answer_to(call: MagicCall, tell: Callable[[str], None]) -> Answer:
    try:
        words = shlex.split(call.line, comments=True)
    except ValueError as error:
        raise FixgraphError(f"%fixgraph {call.line}: {error}") from error
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            answer = app(words, prog_name="%fixgraph", obj=(call, tell, words), standalone_mode=False)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer does not export the class of its errors
            raise
        raise FixgraphError(f"{error.format_message()} See %fixgraph --help") from error
    text = printed.getvalue()
    return answer if isinstance(answer, Answer) else Answer(text, tostring(element("pre", text), "unicode"))
