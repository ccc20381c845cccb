"""`enum.StrEnum` for Python 3.9."""

from enum import Enum


class StrEnum(str, Enum):
    def __str__(self) -> str:
        return str.__str__(self)
