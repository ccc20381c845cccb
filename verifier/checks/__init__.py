"""The checks that a patch has to pass. Each is one file here, found by being there, with what `CheckModule` lists.

A check's docstring says what has to hold. It is written for users, and the manual's table is made from it.
"""

import functools
import importlib
import pkgutil
from typing import Protocol, cast

from verifier.compare.evidence import Answer, Evidence


class CheckModule(Protocol):
    NAME: str  # in the report
    ORDER: int  # the first failure is the reason that the user is given, so causes come before their symptoms
    ONLY_FOR_HARNESSES: bool

    def check(self, evidence: Evidence) -> Answer:
        """The outcome for one process, and a sentence that says why."""


@functools.cache
def all_checks() -> tuple[CheckModule, ...]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return tuple(sorted((cast(CheckModule, module) for module in modules), key=lambda check: check.ORDER))
