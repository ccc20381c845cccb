"""Turns source into findings, and a located fault into candidate edits. Internal: not a public API."""
