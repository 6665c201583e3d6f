"""`python -m mini_agent`."""

import os
import sys

# Python puts the current folder first on the import path, and that is the untrusted workspace.
if sys.path[0] == os.getcwd():  # guard: workspace-config
    del sys.path[0]

from mini_agent.main import run

run()
