"""Counts things in sentences."""


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"


def passes(number: int) -> str:
    return counted(number, "backward pass", "backward passes")
