"""Edits held in memory, and their diffs."""
