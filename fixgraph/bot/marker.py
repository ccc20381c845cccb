"""The bot's memory: a hidden line in each pull request's description. Later releases have to read it."""

import base64
import json
import re
import zlib
from dataclasses import asdict, dataclass
from typing import NamedTuple

import msgspec

from fixgraph.bot.forges.forge import Pull
from fixgraph.errors import FixgraphError

VERSION = 1
LINE = re.compile(r"^<!-- fixgraph:(\d+) (\S*) -->", re.MULTILINE)  # somebody may type on after it


class FindingKey(NamedTuple):
    """What a finding is known by. Its line may move."""

    rule: str
    path: str  # from the top of the repository
    function: str


@dataclass(frozen=True)
class FixedFault:
    """A fault that the pull request fixes, and what a run needed to show it."""

    key: FindingKey
    step: int  # 0 if it raised no error
    on_gpu: bool
    harness: str


@dataclass(frozen=True)
class Marker:
    commit: str  # that the description is about
    fixes: tuple[FixedFault, ...]
    unfixed: str  # a digest of the findings that are listed apart
    job: str  # a digest of what was run
    withdrawn: bool = False  # the bot closed it, so it declines nothing

    @property
    def keys(self) -> set[FindingKey]:
        return {seen.key for seen in self.fixes}

    def tells_the_same_as(self, other: "Marker") -> bool:
        """Evidence from another run of the same fixes is nothing new."""
        mine, theirs = ((one.commit, one.keys, one.unfixed, one.withdrawn) for one in (self, other))
        return mine == theirs

    @property
    def line(self) -> str:
        """Packed, so that no name in it can end the comment."""
        packed = base64.b64encode(zlib.compress(json.dumps(asdict(self)).encode())).decode()
        return f"<!-- fixgraph:{VERSION} {packed} -->"


def marker_of(pull: Pull) -> Marker | None:
    if not (found := LINE.findall(pull.body)):
        return None
    version, packed = found[-1]
    if version != str(VERSION):
        raise FixgraphError(f"{pull.url} was written by a later release of fixgraph. Upgrade this one.")
    try:
        return msgspec.convert(json.loads(zlib.decompress(base64.b64decode(packed))), Marker)
    except (ValueError, zlib.error, msgspec.ValidationError) as error:
        raise FixgraphError(
            f"the description of {pull.url} has a damaged `<!-- fixgraph:` line. Restore it, or delete it."
        ) from error
