"""What the supervisor has to know of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rules:
    scratch: Sequence[str] = ()
    passed: Sequence[str] = ()  # where writes are real: the scratch folders, and what the user has allowed
    overlaid: Mapping[str, bool] = field(default_factory=dict)  # the nearest folder decides
    shadow: str = ""  # its folder
    traces: str = ""
