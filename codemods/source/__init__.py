"""Reads and parses the user's files and notebooks, and looks names up in them."""
