"""Questions about the source that several rules share: definitions and uses, callers, stores, resets and names."""
