"""Looking at workspaces and at what runs in them."""

import fcntl
import os
import shutil
import stat
import subprocess
from unittest import SkipTest

from tests.support.command import wait_until

# Takes a lock that its children inherit. It is free again only when all of them are gone, which
# can be seen from outside any namespace.
HOLD_LOCK = "exec 9>held.lock; perl -e 'open F, \">&=9\"; flock F, 2'; touch started"


def wait_for_start(workspace):
    wait_until((workspace / "started").exists)


def lock_is_free(workspace):
    with open(workspace / "held.lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def wait_for_no_orphan(workspace):
    wait_until(lambda: lock_is_free(workspace))


def lay_out(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def tree(root, *, with_git=False):
    """Every path's kind, mode and content."""
    state = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if with_git or name != ".git"]
        for name in folders + files:
            path = os.path.join(folder, name)
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            state[os.path.relpath(path, root)] = (mode, content)
    return state


def git(root, *arguments, stdin=None):
    if not shutil.which("git"):
        raise SkipTest("git is not installed")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    identity += ["-c", "gc.auto=0"]  # or a large commit leaves git working in the background
    command = ["git", *identity, *map(str, arguments)]
    done = subprocess.run(command, cwd=root, input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit_all(root):
    git(root, "init", "-q")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "start")
