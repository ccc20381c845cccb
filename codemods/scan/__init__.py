"""What `check` does: picks the functions to follow, and says how sure each fault is."""
