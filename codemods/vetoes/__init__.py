"""Reads the code that did not run. It may forbid an edit, and never chooses one."""
