"""The command line."""

import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console

from codemods.analysis.project import Project
from fixgraph import __version__, commands, json_report, review, text_report
from fixgraph.errors import FixgraphError
from fixgraph.job import Device, Options, State
from fixgraph.report import Report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Paths = Annotated[list[Path], typer.Argument(metavar="PATH", help="Python files, or folders of them.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the report.")]
PythonOption = Annotated[str | None, typer.Option(metavar="EXE", help="The interpreter that has your torch.")]
StepsOption = Annotated[int, typer.Option(min=1, help="Weight updates to run; at least 3 past a failure.")]
UntilFailureOption = Annotated[bool, typer.Option("--until-failure", help="Run on until a failure or the time-out.")]
TimeoutOption = Annotated[float, typer.Option(min=1, help="Seconds that one run may take.")]
DeviceOption = Annotated[Device, typer.Option(help="cpu hides the GPUs; cuda fails unless one was used.")]
NoOverlayOption = Annotated[bool, typer.Option("--no-overlay", help="Run in a scratch copy, not under an overlay.")]
TraceDirOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Shared storage, for a job on several machines.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fixgraph {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Repair PyTorch autograd faults, and run the patched code to confirm the fix."""


@app.command()
def check(
    context: typer.Context,
    paths: Paths,
    include_possible: Annotated[bool, typer.Option("--all", help="Also show possible faults.")] = False,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Report faults from the source alone. Runs nothing, and needs no torch."""
    _finish(lambda: commands.check([*paths, *map(Path, context.obj)], include_possible), output_format)


@app.command()
def apply(
    context: typer.Context,
    paths: Paths,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing; print a diff for `git apply`.")] = False,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Run nothing; write only the safe fixes.")] = False,
    state: Annotated[State | None, typer.Option(help="What to do with state that outlives its batch.")] = None,
    harness: Annotated[bool, typer.Option("--harness", help="Train each module alone, even with a script.")] = False,
    save_harness: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep each harness that showed a fault, as a pytest test.")
    ] = None,
    python: PythonOption = None,
    steps: StepsOption = 10,
    until_failure: UntilFailureOption = False,
    timeout: TimeoutOption = 600,
    device: DeviceOption = Device.AUTO,
    no_overlay: NoOverlayOption = False,
    trace_dir: TraceDirOption = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Run the program, fix its graph faults, verify the fixes and write them.

    The training script under PATH is found by itself. With none, each module is trained in a harness.

    To say what to run, end the line with -- COMMAND, as in:

    fixgraph apply src/ -- python train.py --config small.yaml
    """

    def work() -> Report:
        if no_verify and context.obj:
            raise FixgraphError("--no-verify runs nothing, so it takes no command")
        if no_verify and (harness or save_harness):
            raise FixgraphError("--no-verify runs nothing, so it takes neither --harness nor --save-harness")
        if no_verify:
            return commands.apply_unverified(paths, dry_run)
        options = Options(paths, context.obj, python, steps, timeout, device, not no_overlay, trace_dir, until_failure)
        options = replace(options, state=state, harness=harness, save_harness=save_harness and save_harness.resolve())
        return _with_progress(partial(commands.apply, options, dry_run))

    _finish(work, output_format, diff_only=dry_run)


@app.command()
def verify(
    context: typer.Context,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="The patched file or folder.")],
    against: Annotated[str, typer.Option(metavar="REF_OR_FOLDER", help="The git revision or folder before the patch.")],
    python: PythonOption = None,
    steps: StepsOption = 10,
    until_failure: UntilFailureOption = False,
    timeout: TimeoutOption = 600,
    device: DeviceOption = Device.AUTO,
    no_overlay: NoOverlayOption = False,
    trace_dir: TraceDirOption = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Judge anybody's patch with the checks that `apply` uses. Writes nothing.

    fixgraph verify . --against HEAD -- python train.py
    """
    options = Options([path], context.obj, python, steps, timeout, device, not no_overlay, trace_dir, until_failure)
    _finish(lambda: _with_progress(partial(review.verify, options, against)), output_format)


def _with_progress(work: Callable[[commands.Tell, commands.Tell], Report]) -> Report:
    console = _console(stderr=True)
    with console.status("reading the source") as status:  # shows only on a terminal

        def progress(text: str) -> None:
            """No text takes the spinner away, which would draw over a question."""
            status.update(text_report.line(text))
            (status.start if text else status.stop)()

        return work(lambda text: console.print(text_report.line(text)), progress)


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, soft_wrap=True, highlight=False)


def _finish(work: Callable[[], Report], output_format: Format, diff_only: bool = False) -> NoReturn:
    try:
        report = work()
    except FixgraphError as error:
        report = Report(Project([]), errors=[str(error)])
    if output_format is Format.JSON:
        print(json_report.render(report))
    else:
        console = _console(stderr=diff_only)
        for line in text_report.render(report):
            console.print(line)
        if diff_only:
            sys.stdout.buffer.write(report.diff)
    for message in report.errors:
        _console(stderr=True).print(text_report.line(message, "error: ", "red"))
    raise typer.Exit(report.exit_code)


def main() -> None:
    # Leaving by an exception means that the runs have been cleared away by the time fixgraph has ended.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)  # Typer would take the rest for paths
    app(args=arguments[:split], obj=arguments[split + 1 :], prog_name="fixgraph")
