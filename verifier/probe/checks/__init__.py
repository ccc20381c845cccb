"""The watchers that serve one check each."""
