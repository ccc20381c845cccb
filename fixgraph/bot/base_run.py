"""Runs `apply` on the base branch, as the user would have run it in the checkout."""

import ast
import contextlib
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from codemods.findings import Finding
from codemods.source import notebooks
from codemods.source.outline import Function
from fixgraph.bot.marker import FindingKey
from fixgraph.bot.worktree import Worktree
from fixgraph.errors import FixgraphError
from fixgraph.harness.module_harness import PROGRAM
from fixgraph.project.options import Options, as_flags, project_root
from fixgraph.project.settings import configured
from fixgraph.report.model import Report

OF_THIS_MACHINE = ("command", "typed", "python", "overlay", "allow_write", "allow_uncontained")


@dataclass(frozen=True)
class BaseRun:
    worktree: Worktree
    options: Options
    apply: str  # the shell line that does the same from the top of a checkout, up to `--`
    rest: str
    cd: str  # what takes a shell from there to where the command starts
    run_apply: Callable[[Options], Report]

    @property
    def to_repeat(self) -> str:
        return self.apply + self.rest

    def run(self) -> Report:
        """Runs `apply` on the worktree as it is now, and writes nothing."""
        report = self.run_apply(self.options)
        # The notes go into the description, for people on other machines.
        typed = shlex.join(["fixgraph", *self.options.typed])
        report.notes = [note.replace(f": {typed} ", f": {self.apply} ") for note in report.notes]
        has_failed = report.errors or any(tried.outcome == "failed" for tried in report.tried)
        if has_failed and (missing := self.worktree.missing_submodules()):
            report.notes.append(f"not checked out: {', '.join(missing)}. `git submodule update --init` does that")
        backwards = (backward for trace in report.run.traces for backward in trace.backwards) if report.run else ()
        for path in {frame.path for backward in backwards for frame in backward.stack}:
            if self.worktree.counterpart(path) != path:
                raise FixgraphError(
                    f"the program ran {path}, which is the checkout's and not the base branch's. "
                    "Have the command reach its files by relative paths."
                )
        return report

    def key(self, report: Report, finding: Finding) -> FindingKey:
        """A fault inside an installed package goes by the line that leads there."""
        places = [label.place for label in (finding.at, *finding.labels)]
        for place in places:
            if (source := report.project.sources.get(place.path)) and place.path.is_relative_to(self.worktree.top):
                statement = source.statement_at(place)
                around = [*source.ancestors(statement)] if statement else []
                names = [node.name for node in reversed(around) if isinstance(node, Function | ast.ClassDef)]
                return FindingKey(finding.rule, self.worktree.name(place.path), ".".join(names))
        return FindingKey(finding.rule, places[0].path.name, "")

    def command(self, report: Report) -> str:
        """The command that was run, without this machine's paths. Empty if only harnesses ran."""
        if not report.command or str(PROGRAM) in report.command:
            return ""
        program, *arguments = map(self.portable, report.command)
        program = "python" if Path(program).name.startswith("python") else program
        if program == "python" and "".join(arguments[:1]).endswith(notebooks.SUFFIX):
            return shlex.join(arguments)
        return self.cd + shlex.join([program, *arguments])

    def portable(self, text: str) -> str:
        return text.replace(f"{self.worktree.top}/", "./").replace(f"{self.worktree.checkout}/", "./")


@contextlib.contextmanager
def base_run_in(
    worktree: Worktree, path: Path, flags: Mapping[str, Any], run_apply: Callable[[Options], Report]
) -> Iterator[BaseRun]:
    """Stays in the worktree, so that a report's paths are those that the user knows."""
    folder = Path.cwd() if Path.cwd().is_relative_to(worktree.checkout) else worktree.checkout
    here, target = worktree.counterpart(folder), worktree.counterpart(path)
    for wanted, real in ((here, folder), (target, path)):
        if not (wanted.is_relative_to(worktree.top) and wanted.exists()):
            raise FixgraphError(f"{real}: the base branch has no such file or folder. Commit and push it first.")
    given = {**flags, "command": [_moved(word, worktree) for word in flags["command"]], "dry_run": True}
    if os.sep in (flags["python"] or ""):
        given["python"] = os.path.abspath(flags["python"])
    given["allow_write"] = flags["allow_write"] and [*map(os.path.abspath, flags["allow_write"])]
    with contextlib.chdir(here):
        relative = Path(os.path.relpath(target))
        options = replace(configured([relative], **given), checkout_and_worktree=(worktree.checkout, worktree.top))
        start = here if options.command else project_root(options.paths)
        words = ["fixgraph", "apply", "--dry-run", str(relative)]
        words += as_flags({name: value for name, value in flags.items() if name not in OF_THIS_MACHINE})
        command = f" -- {shlex.join(flags['command'])}" * bool(flags["command"])
        yield BaseRun(
            worktree, options, _cd(here, worktree) + shlex.join(words), command, _cd(start, worktree), run_apply
        )


def _cd(folder: Path, worktree: Worktree) -> str:
    return f"cd {shlex.quote(worktree.name(folder))} && " * (folder != worktree.top)


def _moved(word: str, worktree: Worktree) -> str:
    """A path into the checkout, alone or as in `--config=PATH`, becomes one into the worktree."""
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    moved = worktree.counterpart(Path(value))
    return word if moved == Path(value) else f"{flag}{equals}{moved}"
