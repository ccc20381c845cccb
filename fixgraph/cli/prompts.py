"""Puts each fix to the person at the terminal."""

import sys
from dataclasses import replace
from pathlib import Path

from codemods.findings import Choice
from codemods.source.project import Project
from fixgraph.cli.console_user import ConsoleUser
from fixgraph.jobs.user import Decision
from fixgraph.repair.results import identity
from fixgraph.report import text_format
from fixgraph.report.model import Report, Result


class PromptedUser(ConsoleUser):
    def __init__(self, about_every_fix: bool, verbose: bool) -> None:
        super().__init__()
        self.about_every_fix, self.verbose = about_every_fix, verbose
        self.refused: set[tuple[str, Path, int]] = set()  # a fault shows again in each harness that contains it

    def decide(self, project: Project, result: Result) -> Decision:
        finding = result.finding
        named = {choice.name: choice for choice in finding.choices if choice.is_selectable}
        is_open = not result.rewrite and bool(named)
        if not (self.about_every_fix or is_open):  # what becomes of state is asked in any case
            return super().decide(project, result)
        if self.has_quit or identity(finding) in self.refused or not (result.rewrite or finding.choices):
            return False
        self.progress("")
        self.console.print()
        for line in text_format.diagnostic(
            Report(project), replace(result, finding=replace(finding, choices=())), self.verbose
        ):
            self.console.print(line)
        answers: dict[str, Decision] = {"y": True, "yes": True} if result.rewrite else {}
        numbered = self._list_choices(finding.choices, has_an_edit=bool(result.rewrite))
        keys = ["[y]es"] * bool(result.rewrite) + [f"[{number}]" for number in numbered] + ["[n]o", "[q]uit"]
        question = f"{'Keep this fix' if result.rewrite else 'Make a choice'}? {', '.join(keys)}: "
        answer = self._ask(question, answers | numbered | named | {"n": False, "no": False})
        if not answer:
            self.refused.add(identity(finding))
        return answer

    def _list_choices(self, choices: tuple[Choice, ...], has_an_edit: bool) -> dict[str, Decision]:
        numbered: dict[str, Decision] = {}
        for choice in choices:
            effect = f"{choice.name} it: " * bool(choice.name) + choice.effect
            if choice.fixes:
                numbered[key := str(len(numbered) + 1)] = choice
                self.console.print(text_format.line(effect, f"  [{key}] ", "cyan"))
            elif not has_an_edit:
                self.console.print(text_format.line(effect, "  by hand: "))
        return numbered

    def _ask(self, question: str, answers: dict[str, Decision]) -> Decision:
        while True:
            self.console.print(text_format.line("", question), end="")
            typed = sys.stdin.readline()
            if (word := typed.strip().lower()) in answers:
                return answers[word]
            if not typed or word in ("q", "quit"):
                self.has_quit = True
                return False
