name: fixgraph
description: Repairs PyTorch autograd faults, verifies the fix by running it, and opens a pull request.

inputs:
  path:
    description: The folder or file to repair.
    default: .
  command:
    description: The training command. It is split into words, and no shell reads it. By default it is found.
  python:
    description: The interpreter that has your torch. By default the active environment, else the project's .venv.
  device:
    description: auto, cpu or cuda.
  labels:
    description: Labels for the pull request, separated by commas.
  draft:
    description: Whether to open it as a draft.
    default: "false"
  allow-network:
    description: Whether the runs may reach servers that they did not start.
    default: "false"
  args:
    description: Further flags of `fixgraph pr`.
  token:
    description: A token that may push branches and open pull requests.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    # fixgraph gets a Python of its own, since yours may be older than it needs.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Make an environment for fixgraph
      shell: bash
      env:
        OWN_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${OWN_PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" # for this step only
        "$OWN_PYTHON" -I "$GITHUB_ACTION_PATH/fixgraph/bot/own_python.py" "$RUNNER_TEMP/fixgraph"
    - name: Install fixgraph
      shell: bash
      run: |
        "$RUNNER_TEMP/fixgraph/bin/python" -I -m ensurepip
        "$RUNNER_TEMP/fixgraph/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Run fixgraph pr
      shell: bash
      env:
        FIXGRAPH_TOKEN: ${{ inputs.token }}
        INPUT_PATH: ${{ inputs.path }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_DEVICE: ${{ inputs.device }}
        INPUT_LABELS: ${{ inputs.labels }}
        INPUT_DRAFT: ${{ inputs.draft }}
        INPUT_ALLOW_NETWORK: ${{ inputs.allow-network }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec "$RUNNER_TEMP/fixgraph/bin/python" -I -m fixgraph.github_action
