"""The command line's arguments and flags. Those that default to None may come from the settings."""

from pathlib import Path
from typing import Annotated

import typer

from codemods.rules import all_rules
from fixgraph.bot.request import ForgeKind
from fixgraph.cli import terminal
from fixgraph.project import options


def _rules(incomplete: str) -> list[str]:
    return [name for rule in all_rules().values() for name in (rule.CODE, rule.NAME) if name.startswith(incomplete)]


PATHS = "Python files and notebooks, or folders of them."
Paths = Annotated[list[Path], typer.Argument(metavar="PATH", help=PATHS)]
PathsOrHere = Annotated[list[Path] | None, typer.Argument(metavar="PATH", help=f"{PATHS} Default: this folder.")]
Patched = Annotated[Path, typer.Argument(metavar="PATH", help="The patched file or folder.")]
Rule = Annotated[str | None, typer.Argument(metavar="RULE", help="A rule's code or name.", autocompletion=_rules)]
Against = Annotated[str, typer.Option(metavar="REF_OR_FOLDER", help="The git revision or folder before the patch.")]
Format = Annotated[terminal.Format, typer.Option("--format", help="How to print the report.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print a line for every check.")]

All = Annotated[bool, typer.Option("--all", help="Also show possible faults.")]
Traceback = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A pasted error, or - for stdin. The findings on its path come first."),
]
Select = Annotated[
    list[str] | None, typer.Option(metavar="RULES", help="Only these codes, names or prefixes.", autocompletion=_rules)
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="RULES", help="Not these rules.", autocompletion=_rules)]
Exclude = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave out these files and folders.")]
ForceExclude = Annotated[bool, typer.Option("--force-exclude", help="Exclude even a file that is named as PATH.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache of scanned files.")]

DryRun = Annotated[bool, typer.Option("--dry-run", help="Write nothing. Piped, it prints a patch for `git apply`.")]
Interactive = Annotated[bool, typer.Option("--interactive", "-i", help="Ask about each fix, and offer the choices.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with diffs, checks and plots.")]
NoVerify = Annotated[bool, typer.Option("--no-verify", help="Run nothing; write only the safe fixes.")]
State = Annotated[options.State | None, typer.Option(help="What to do with state that outlives its batch.")]
Harness = Annotated[bool, typer.Option("--harness", help="Train each module alone, even with a script.")]
ChangedSince = Annotated[
    str | None, typer.Option(metavar="REF", help="Try only the code that has changed since this git revision.")
]
SaveHarness = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep each harness that showed a fault, as a pytest test.")
]

Python = Annotated[str | None, typer.Option(metavar="EXE", help="The interpreter that has your torch.")]
Steps = Annotated[
    int | None, typer.Option(metavar="N", help="Weight updates to run; at least 3 past a failure. Default: 10.")
]
UntilFailure = Annotated[bool, typer.Option("--until-failure", help="Run on until a failure or the time-out.")]
Timeout = Annotated[float | None, typer.Option(metavar="S", help="Seconds that one run may take. Default: 600.")]
Device = Annotated[options.Device | None, typer.Option(help="cpu hides the GPUs; cuda fails unless one was used.")]
NoOverlay = Annotated[bool, typer.Option("--no-overlay", help="Run in a scratch copy, not under an overlay.")]
AllowNetwork = Annotated[
    bool | None,
    typer.Option("--allow-network/--no-allow-network", help="Let the runs reach servers. What they send is real."),
]
AllowWrite = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="A folder or device where the runs' writes are real.")
]
AllowUncontained = Annotated[
    bool | None,
    typer.Option("--allow-uncontained/--no-allow-uncontained", help="Run on a system that cannot contain the runs."),
]
TraceDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Shared storage, for a job on several machines.")]

InCheckout = Annotated[Path, typer.Argument(metavar="PATH", help="The folder or file to repair, in a git checkout.")]
Forge = Annotated[ForgeKind | None, typer.Option(help="The kind of server. Default: from the git remote.")]
ApiUrl = Annotated[str | None, typer.Option(metavar="URL", help="Such as https://HOST/api/v3, or /api/v1 for Gitea.")]
Repo = Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Default: from the git remote.")]
Base = Annotated[
    str | None,
    typer.Option(metavar="BRANCH", help="The branch to repair. Default: the CI job's, else the default one."),
]
Branch = Annotated[str | None, typer.Option(metavar="NAME", help="The branch to push. Default: fixgraph/BASE.")]
Label = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A label for the pull request. May be repeated.")]
Draft = Annotated[bool, typer.Option("--draft", help="Open the pull request as a draft.")]
Preview = Annotated[bool, typer.Option("--dry-run", help="Change nothing; print the branch, title and body.")]
