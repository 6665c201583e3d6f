"""The confined command runner, on bubblewrap.

Each command gets a fresh sandbox, and nothing in it outlives the call.

How it works
------------
1. `mounts` plans what the command sees: the system, the `toolchains`, and the workspace less its
   secrets. Everything else is absent.
2. `scratch` is a folder of ours that lasts for the run. It supplies `/tmp`, an empty home folder,
   and whatever the command adds to the user's caches.
3. `private_git` puts a copy in place of each `.git`. At the end of the run, `commits` keeps what
   was committed there.
4. With `--allow-host`, the `proxy` is the only way out, and `hosts` has its rules.
5. `arguments` turns the plan into `bubblewrap`'s options, and `confinement` runs the command.
6. Afterwards, `helpers/sweep.py` disarms anything that the agent itself would run later, and
   `hints` explains what was refused.

`runner` is the front door. `outside` lets the file tools read `/tmp` and installed libraries.
"""

from mini_agent.sandbox.runner import SandboxRunner

__all__ = ["SandboxRunner"]
