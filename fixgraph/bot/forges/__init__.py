"""Talks to the server that hosts the repository: GitHub or Gitea."""
