"""What `check` shares between rules: which functions to analyse, and how confident a finding is."""
