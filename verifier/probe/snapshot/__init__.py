"""Keeps the first run's process as it is after a slow set-up, and forks the later runs from there.

The set-up is what a program does before it builds its first graph. Wherever a fork could differ from a fresh start,
it exits before it has started, and that run starts from the top.
"""

from collections.abc import Callable

before_each_statement: list[Callable[[], None]] = []  # of a notebook, whose runner calls them


class CannotResume(Exception):
    pass
