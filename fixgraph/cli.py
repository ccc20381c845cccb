"""The command line."""

import signal
import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console

from codemods.analysis.project import Project
from fixgraph import __version__, commands, json_report, text_report
from fixgraph.errors import FixgraphError
from fixgraph.job import Device, Options
from fixgraph.report import Report


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Paths = Annotated[list[Path], typer.Argument(metavar="PATH", help="Python files, or folders of them.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the report.")]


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
    python: Annotated[str | None, typer.Option(metavar="EXE", help="The interpreter that has your torch.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Weight updates to run; at least 3 past a failure.")] = 10,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds that one run may take.")] = 600,
    device: Annotated[Device, typer.Option(help="cpu hides the GPUs; cuda fails unless one was used.")] = Device.AUTO,
    no_overlay: Annotated[bool, typer.Option("--no-overlay", help="Run in a scratch copy.")] = False,
    trace_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Shared storage for the traces.")] = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Run the program, fix its graph faults, verify the fixes and write them.

    The training script under PATH is found by itself. To choose, end the line with -- COMMAND, as in:

    fixgraph apply src/ -- python train.py --config small.yaml
    """

    def work() -> Report:
        if no_verify and context.obj:
            raise FixgraphError("--no-verify runs nothing, so it takes no command")
        if no_verify:
            return commands.apply_unverified(paths, dry_run)
        console = _console(stderr=True)
        with console.status("reading the source") as status:  # shows only on a terminal
            return commands.apply(
                Options(paths, context.obj, python, steps, timeout, device, not no_overlay, trace_dir),
                dry_run,
                announce=lambda text: console.print(text_report.line(text)),
                progress=lambda text: status.update(text_report.line(text)),
            )

    _finish(work, output_format, diff_only=dry_run)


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
