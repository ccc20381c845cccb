"""The command line. Each command imports what only it needs, so that `check` starts quickly."""

import contextlib
import sys
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from codemods.source.project import Project
from fixgraph.bot.request import Request
from fixgraph.cli import flags, terminal
from fixgraph.cli.console_user import ConsoleUser, console
from fixgraph.cli.terminal import Display, Format
from fixgraph.errors import FixgraphError
from fixgraph.project.options import Options
from fixgraph.project.settings import configured
from fixgraph.report.model import Report
from fixgraph.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  fixgraph {line}" for line in lines)


def options_among(parameters: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A command's parameters are named as the fields of `Options` are, and `no_cache` turns `cache` off."""
    known = {field.name for field in fields(Options)} - {"paths", *left_out}
    switched_off = {name: not parameters[f"no_{name}"] for name in known if f"no_{name}" in parameters}
    return {name: value for name, value in parameters.items() if name in known} | switched_off


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fixgraph {__version__}")
        raise typer.Exit


@app.callback(epilog=_examples("apply train.ipynb", "apply --dry-run src/", "check .", "explain FG301"))
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Repair PyTorch autograd faults, and run the patched code to confirm the fix.

    Settings are read from [tool.fixgraph] in pyproject.toml, and flags win. The exit code is 0 if nothing is left
    to fix, 1 if a fault remains, and 2 if fixgraph could not do its job.
    """


@app.command(epilog=_examples("check src/", "check . --traceback error.txt", "check . --format sarif > fixgraph.sarif"))
def check(
    context: typer.Context,
    paths: flags.PathsOrHere = None,
    include_possible: flags.All = False,
    traceback: flags.Traceback = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    exclude: flags.Exclude = None,
    force_exclude: flags.ForceExclude = False,
    no_cache: flags.NoCache = False,
    output_format: flags.Format = Format.TEXT,
) -> None:
    """Report faults from the source alone. Runs nothing, and needs no torch."""
    given = options_among(locals())
    from fixgraph.commands.check import check

    def work() -> Report:
        options = configured([*(paths or ()), *map(Path, context.obj["command"])] or [Path()], **given)
        error = None if traceback is None else _pasted(traceback)
        return check(options, include_possible, error, with_edits=output_format is Format.SARIF)

    terminal.finish(work, Display(output_format))


def _pasted(file: str) -> str:
    if file == "-" and sys.stdin.isatty():
        print("Paste the error, then press Ctrl-D on an empty line.", file=sys.stderr)
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode("utf-8-sig", "replace")
    except OSError as error:
        raise FixgraphError(f"--traceback {file}: cannot be read: {error.strerror}") from error


@app.command(
    epilog=_examples(
        "apply train.ipynb",
        "apply src/ -- python train.py --config small.yaml",
        "apply src/ --interactive",
        "apply src/ --dry-run > fix.diff",
        "apply src/ --dry-run --html review.html",
    )
)
def apply(
    context: typer.Context,
    paths: flags.Paths,
    dry_run: flags.DryRun = False,
    interactive: flags.Interactive = False,
    html: flags.Html = None,
    no_verify: flags.NoVerify = False,
    state: flags.State = None,
    harness: flags.Harness = False,
    changed_since: flags.ChangedSince = None,
    save_harness: flags.SaveHarness = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    exclude: flags.Exclude = None,
    force_exclude: flags.ForceExclude = False,
    no_cache: flags.NoCache = False,
    python: flags.Python = None,
    steps: flags.Steps = None,
    until_failure: flags.UntilFailure = False,
    timeout: flags.Timeout = None,
    device: flags.Device = None,
    no_overlay: flags.NoOverlay = False,
    allow_network: flags.AllowNetwork = None,
    allow_write: flags.AllowWrite = None,
    allow_uncontained: flags.AllowUncontained = None,
    trace_dir: flags.TraceDir = None,
    output_format: flags.Format = Format.TEXT,
    verbose: flags.Verbose = False,
) -> None:
    """Run the program, fix its faults, verify and write.

    The scripts and notebooks under PATH are found by themselves. What they do not reach is trained in a harness.
    To say what to run, or to give the script arguments, end the line with -- COMMAND. Only files under PATH are edited.
    """

    given = options_among(locals()) | context.obj | {"save_harness": save_harness and save_harness.resolve()}
    from fixgraph.cli.prompts import PromptedUser
    from fixgraph.commands.apply import apply
    from fixgraph.jobs.start import can_ask

    user = PromptedUser(interactive, verbose) if can_ask() else ConsoleUser()

    def work() -> Report:
        if html:
            terminal.require_room_for_page(html)
        if interactive and not can_ask():
            raise FixgraphError("--interactive needs a terminal. To review the fixes without one, use --dry-run")
        options = configured(paths, **given)
        with user.waiting():
            report = apply(options, user)
        if html:
            terminal.save_page(report, html)
        return report

    with user.told_of_interruptions():
        terminal.finish(work, Display(output_format, verbose, pipes_the_diff=dry_run))


@app.command(epilog=_examples("verify . --against HEAD", "verify new/ --against old/ -- python train.py"))
def verify(
    context: typer.Context,
    path: flags.Patched,
    against: flags.Against,
    python: flags.Python = None,
    steps: flags.Steps = None,
    until_failure: flags.UntilFailure = False,
    timeout: flags.Timeout = None,
    device: flags.Device = None,
    no_overlay: flags.NoOverlay = False,
    allow_network: flags.AllowNetwork = None,
    allow_write: flags.AllowWrite = None,
    allow_uncontained: flags.AllowUncontained = None,
    trace_dir: flags.TraceDir = None,
    output_format: flags.Format = Format.TEXT,
    verbose: flags.Verbose = False,
) -> None:
    """Judge anybody's patch with the checks that `apply` uses. Writes nothing."""
    given = options_among(locals()) | context.obj
    from fixgraph.commands.verify import verify

    def work() -> Report:
        options, user = configured([path], **given), ConsoleUser()
        with user.waiting():
            return verify(options, against, user)

    terminal.finish(work, Display(output_format, verbose))


@app.command(epilog=_examples("pr --dry-run", "pr src/ --label bug -- python train.py --config small.yaml"))
def pr(
    context: typer.Context,
    path: flags.InCheckout = Path(),
    forge: flags.Forge = None,
    api_url: flags.ApiUrl = None,
    repo: flags.Repo = None,
    base: flags.Base = None,
    branch: flags.Branch = None,
    label: flags.Label = None,
    draft: flags.Draft = False,
    dry_run: flags.Preview = False,
    state: flags.State = None,
    harness: flags.Harness = False,
    changed_since: flags.ChangedSince = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    exclude: flags.Exclude = None,
    python: flags.Python = None,
    steps: flags.Steps = None,
    until_failure: flags.UntilFailure = False,
    timeout: flags.Timeout = None,
    device: flags.Device = None,
    no_overlay: flags.NoOverlay = False,
    allow_network: flags.AllowNetwork = None,
    allow_write: flags.AllowWrite = None,
    allow_uncontained: flags.AllowUncontained = None,
    output_format: flags.Format = Format.TEXT,
    verbose: flags.Verbose = False,
) -> None:
    """Open a pull request with the verified fixes.

    It runs `apply` on the base branch in a temporary worktree, and leaves your checkout as it is. A later run updates
    or closes the pull request. The token is read from FIXGRAPH_TOKEN, else GITHUB_TOKEN.
    """
    of_apply = context.obj | options_among(locals(), "dry_run")
    from fixgraph.bot.api_token import kept_out_of_output, take_token
    from fixgraph.commands.pr import pull_request

    request = Request(forge, api_url, repo, base, branch, label or (), draft, dry_run)

    def work() -> Report:
        if token := take_token():
            until_shown.enter_context(kept_out_of_output(token))
        with (user := ConsoleUser()).waiting():
            return until_shown.enter_context(pull_request(path, request, of_apply, token, user))

    with contextlib.ExitStack() as until_shown:
        terminal.finish(work, Display(output_format, verbose, previews=dry_run))


@app.command(epilog=_examples("explain", "explain FG301", "explain stale-forward"))
def explain(rule: flags.Rule = None) -> None:
    """List the rules, or show one with its examples."""
    from fixgraph.commands.explain import explain

    try:
        text = explain(rule)
    except FixgraphError as error:
        terminal.end(Report(Project([]), errors=[str(error)]), Display())
    if rule and (screen := console(stderr=False)).is_terminal:
        from rich.markdown import Markdown  # slow to import

        screen.print(Markdown(text, code_theme="ansi_dark"), soft_wrap=False)
    else:
        print(text, end="")


def run(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)  # Typer would take the rest for paths
    typed, command = arguments[:split], arguments[split + 1 :]
    app(args=list(typed), obj={"typed": typed, "command": command}, prog_name="fixgraph")
