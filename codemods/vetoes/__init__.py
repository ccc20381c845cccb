"""Finds who else may read, change or train a value in code that did not run. Rules use that to forbid edits."""
