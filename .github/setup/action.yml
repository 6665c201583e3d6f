name: Set up
description: Python, the locked tools, and a bubblewrap that is allowed to start

inputs:
  python:
    description: The Python version
    default: "3.15"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: ${{ inputs.python }}
    - shell: bash
      run: |
        sudo apt-get update -q
        sudo apt-get install -qy bubblewrap
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
        python -m pip install --require-hashes -r requirements.lock
