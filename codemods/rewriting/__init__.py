"""Changes a file's text with LibCST, and leaves every other byte as it is."""
