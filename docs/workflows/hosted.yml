# Save as .github/workflows/fixgraph.yml.
name: fixgraph

# Never add pull_request, pull_request_target or workflow_run: this job runs your code beside a write token.
on:
  push:
    branches: [main] # your default branch
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write
  # issues: write # only if `labels` names one that does not exist yet

concurrency:
  group: fixgraph-${{ github.ref }}

jobs:
  fixgraph:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install what the training needs
        run: |
          python -m venv .venv
          .venv/bin/pip install -r requirements.txt
      - uses: OWNER/fixgraph@COMMIT # where you got fixgraph, pinned to a commit
        with:
          command: python train.py
