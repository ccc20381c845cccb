"""Runs the program, tries the rules' edits, and keeps those that the checks accept."""
