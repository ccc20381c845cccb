"""The watchers that record every run: its backward passes, updates, outputs and state."""
