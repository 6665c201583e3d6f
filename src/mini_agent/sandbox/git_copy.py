"""Copying a git folder's state, without its objects, hooks or credentials.

Only what is listed here is copied, since other tools keep their own files and keys in `.git`.
Links are never followed: an earlier run may have made this repository.
"""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress

from mini_agent.errors import ToolError
from mini_agent.workspace.disk import open_regular
from mini_agent.workspace.git import Repository, Setting
from mini_agent.workspace.walk import walk

_STATE = re.compile(
    r"(?!FETCH)[A-Z_]+|index|sharedindex\..*|packed-refs|shallow|commondir|gitdir"
    r"|refs|reftable|logs|info|rebase-merge|rebase-apply|sequencer"
)
_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|worktree|symlinks|ignorecase|autocrlf|eol"
    r"|safecrlf|precomposeunicode|sparsecheckout|sparsecheckoutcone|logallrefupdates|quotepath)"
    r"|extensions\..*|index\.sparse|user\.(name|email)|init\.defaultbranch|merge\.conflictstyle"
    r"|safe\.directory|branch\.\*\.(remote|merge)|submodule\.(\*\.)?(url|active)"
    r"|remote\.\*\.(url|fetch|promisor|partialclonefilter)|filter\.\*\.(clean|smudge|process|required)"
)
_LOGIN = re.compile(rb"(?<=://)[^/\s]*@")
_QUERY = re.compile(rb"(://[^?\s]*)\?\S*")


def copy_state(repository: Repository, source: str, target: str, objects_at: str) -> list[str]:
    """Copy the git folder `source`, with those of its worktrees and submodules.

    The copy borrows the real objects, which it expects below `objects_at`, laid out as they are in
    `source`. Returns those folders, from `source`.
    """
    stores = []
    pending = [""]
    for folder in pending:
        os.makedirs(f"{target}/{folder}", mode=0o700, exist_ok=True)
        is_git_folder = not folder or os.path.lexists(f"{source}/{folder}/HEAD")
        for path, entry in walk(source, folder, enter=lambda below: False):
            is_folder = entry.is_dir(follow_symlinks=False)
            if not is_git_folder or entry.name in ("worktrees", "modules"):
                pending += [path] * is_folder
            elif entry.name in ("config", "config.worktree"):
                with open(f"{target}/{path}", "wb") as file:
                    file.write(settings_file(harmless(repository.settings_in(entry.path))))
            elif entry.name == "objects" and is_folder:
                _borrow_objects(f"{target}/{path}", f"{objects_at}/{path}")
                # Git LFS looks for its own objects beside the borrowed ones.
                stores += [path, os.path.join(folder, "lfs/objects")]
            elif _STATE.fullmatch(entry.name):  # guard: git-secrets
                _copy(source, target, path, entry)
    return stores


def harmless(settings: Iterable[Setting]) -> list[Setting]:
    """The settings that git needs to work as the user's does. None holds a token or a hook."""
    kept = []
    for setting in settings:
        is_other_filter = setting.section == b"filter" and setting.subsection != b"lfs"
        # A filter that is required, and missing, makes git fail rather than commit plain text.
        if (is_other_filter and setting.name != b"required") or not _SETTINGS.fullmatch(
            setting.key
        ):  # guard: git-secrets
            continue
        section, subsection, name, value = setting
        kept.append(Setting(section, _without_logins(subsection), name, _without_logins(value)))
    return kept


def settings_file(settings: Iterable[Setting]) -> bytes:
    lines = []
    for section, subsection, name, value in settings:
        heading = b"%s %s" % (section, _quoted(subsection)) if subsection else section
        lines.append(b"[%s]\n\t%s = %s\n" % (heading, name, _quoted(value)))
    return b"".join(lines)


def _quoted(text: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'(["\\])', rb"\\\1", text).replace(b"\n", b" ")


def _without_logins(text: bytes) -> bytes:
    return _QUERY.sub(rb"\1", _LOGIN.sub(b"", text))


def _borrow_objects(objects: str, real_objects: str) -> None:
    os.makedirs(f"{objects}/info")
    with open(f"{objects}/info/alternates", "wb") as file:
        file.write(os.fsencode(real_objects) + b"\n")


def _copy(source: str, target: str, top: str, top_entry: os.DirEntry[str]) -> None:
    below = walk(source, top) if top_entry.is_dir(follow_symlinks=False) else ()
    for path, entry in ((top, top_entry), *below):
        if entry.is_dir(follow_symlinks=False):
            os.mkdir(f"{target}/{path}")
        elif entry.is_file(follow_symlinks=False) and not entry.name.endswith(".lock"):
            _copy_file(entry.path, f"{target}/{path}", is_log=top_entry.name == "logs")


def _copy_file(source: str, target: str, *, is_log: bool) -> None:
    # The user's git may be at work, and remove a file as we go.
    with suppress(FileNotFoundError, PermissionError, ToolError), open_regular(source) as original:
        with open(target, "wb") as copy:
            if is_log:  # guard: git-secrets
                copy.write(_without_logins(original.readall()))
            else:
                shutil.copyfileobj(original, copy)
        # Git compares the index's own time with the files', to see which of them it can trust.
        modified = os.fstat(original.fileno()).st_mtime_ns
        os.utime(target, ns=(modified, modified))
