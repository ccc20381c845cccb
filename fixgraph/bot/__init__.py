"""`fixgraph pr`: keeps one pull request in step with the verified fixes for a base branch."""
