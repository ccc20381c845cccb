- id: fixgraph
  name: fixgraph
  description: Reports PyTorch autograd faults from the source alone. Runs nothing, and needs no torch.
  entry: fixgraph check --force-exclude
  language: python
  types_or: [python, jupyter]
  # pre-commit also takes a script with no suffix for Python.
  files: \.(py|ipynb)$
  # In one process, so that the files are analysed together.
  require_serial: true
  minimum_pre_commit_version: 2.9.2
