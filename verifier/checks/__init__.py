"""One file a check. Each has a `NAME`, and a `check` from evidence to an answer."""
