"""The user's project on disk: its settings, reading its files, and writing them."""
