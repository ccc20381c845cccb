"""Keeps the first run's process as it is after a slow set-up, and forks the later runs from there.

The set-up is what a program does before it builds its first graph. Wherever a fork could differ from a fresh start,
it exits before it has started, and that run starts from the top.
"""


class CannotResume(Exception):
    pass
