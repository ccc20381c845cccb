"""Finds a run's fault, and what the author may have meant by the faulty tensor."""
