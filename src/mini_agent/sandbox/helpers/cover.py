"""Cover more files than bubblewrap could, and then become bubblewrap: cover.py LIST COMMAND...

The covers are mounted in a namespace of our own. Bubblewrap takes them along when it mounts the
folders around them, and the kernel does not let anything inside it take them off.
"""

import ctypes
import json
import os
import signal
import sys
from pathlib import Path

_NEW_USERS, _NEW_MOUNTS = 0x10000000, 0x20000
_READ_ONLY, _REMOUNT, _BIND = 0x1, 0x20, 0x1000
_NO_SUID, _NO_DEVICES, _NO_PROGRAMS = 0x2, 0x4, 0x8


def main() -> None:
    covers = json.loads(Path(sys.argv[1]).read_text())
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.getuid(), os.getgid()
    _check(libc.unshare(_NEW_USERS | _NEW_MOUNTS))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    sealed = _REMOUNT | _BIND | _READ_ONLY | _NO_SUID | _NO_DEVICES | _NO_PROGRAMS
    for path, cover in covers.items():
        target = os.fsencode(path)
        _check(libc.mount(os.fsencode(cover), target, None, ctypes.c_ulong(_BIND), None))
        _check(libc.mount(None, target, None, ctypes.c_ulong(sealed), None))
    # Python ignores these, and a program that it starts would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[2], sys.argv[2:])


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"Nothing was run, because the hidden files could not be covered: {error}")
