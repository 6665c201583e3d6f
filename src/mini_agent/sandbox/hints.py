"""Explaining what the sandbox refused, and which option lifts it.

A hint is looked for whatever the exit status, since a pipeline can hide a failure. The output only
suggests where to look: what a hint says is taken from the plan, so it is true in any case.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mini_agent.sandbox.mounts import Plan
from mini_agent.sandbox.shared import SharedFiles
from mini_agent.sandbox.toolchains import TEMPORARY_FOLDERS
from mini_agent.workspace.boundary import WHY_HIDDEN, Boundary
from mini_agent.workspace.paths import within, within_any
from mini_agent.workspace.runner import CommandResult

Network = Literal["none", "some hosts", "all"]

MAX_PROCESSES = 4096
_MAX_LINES = 20
# Node's recursive mkdir reports a read-only folder as a missing one.
_WRITE_REFUSED = re.compile(
    r"read-only file system|resource busy|\bEROFS\b|\bEBUSY\b|\bENOENT\b.*, mkdir", re.I
)
_NOT_FOUND = re.compile(
    r"no such file or directory|\bENOENT\b|does not exist|alternate object", re.I
)
_NO_ROUTE = re.compile(
    r"network is unreachable|name resolution|(?:could not|couldn't|unable to) resolve host"
    r"|name or service not known|\bENOTFOUND|EAI_AGAIN|ENETUNREACH|UnknownHostException",
    re.I,
)
_NOBODY_LISTENS = re.compile(r"connection refused|ECONNREFUSED|failed to connect to", re.I)
_OWN_LOOPBACK = re.compile(r"localhost|127\.0\.0\.\d|::1\b|0\.0\.0\.0")
_NO_PROCESSES = re.compile(r"fork.*(resource temporarily unavailable|EAGAIN)|cannot fork", re.I)
_WORD = re.compile(r"""['"‘`]([^'"‘’`\0]{1,400})['"’`]|([^\s'"‘’`:,()\0]{1,400})""")  # noqa: RUF001


@dataclass(frozen=True)
class Explainer:
    boundary: Boundary
    plan: Plan
    network: Network
    shared: SharedFiles

    def causes(self, command: str, result: CommandResult) -> Iterator[str]:
        output = result.output
        about_path = self._of_write(output) or self._of_missing_path(command, output)
        # Not every program says which path it could not write.
        if not about_path and not result.succeeded and _WRITE_REFUSED.search(output):
            about_path = self._of_shared(list(self.shared.places))
        if about_path:
            yield about_path
        if cause := self._of_network(command, output):
            yield cause
        if _NO_PROCESSES.search(output) and os.getuid() != 0:
            yield f"a command can have at most {MAX_PROCESSES:,} processes and threads"
        if result.succeeded:
            return
        if "Permission denied" in output and os.stat(self.boundary.root).st_uid != os.getuid():
            yield (
                "the workspace belongs to another user, and here not even root can override that. "
                "The user can run the agent as the owner"
            )
        if not about_path and (hidden := self._hidden_file_in(output)):
            yield f"{hidden} {WHY_HIDDEN}"

    def _of_write(self, output: str) -> str:
        for word, path in self._paths_near(_WRITE_REFUSED, output):
            if not os.path.isabs(word) and not os.path.exists(os.path.dirname(path)):
                continue
            kind = self.plan.kind_at(path)
            if kind == "hidden":
                return f"{word} {WHY_HIDDEN}"
            near = [each for each in self.shared.places if within(path, each) or within(each, path)]
            if near and self.boundary.holds(path) and not self.boundary.why_read_only(path):
                return self._of_shared(near)
            if path in self.plan.pinned:
                return f"{word} cannot be renamed or removed, because it holds a guarded path"
            if self.plan.kinds.get(path) == "private":
                return f"{word} is the user's repository, so it cannot be renamed or removed"
            if kind not in ("read", "blank"):
                continue
            if self.plan.mount_at(path) in self.plan.sources:
                return "git is read-only here, because nothing would keep its commits or stashes"
            if reason := self.boundary.why_read_only(path):
                return f"{word} {reason}"
            return f"{word} is outside the workspace. The user can add a folder with --writable"
        if "unable to unlink" in output and self.boundary.repository != self.boundary.root:
            return (
                "git can change files only in the workspace, not in the rest of the repository. "
                f"The user can pass --workspace {self.boundary.repository}"
            )
        return ""

    def _of_shared(self, places: list[str]) -> str:
        """This also asks for the places to be separated, which makes the hint come true."""
        if not places:
            return ""
        self.shared.want(places)
        name = self.boundary.relative(places[0]) or "the workspace"
        cause = f"{name} is read-only, because it has hard links to files outside the workspace"
        if why := self.shared.stuck.get(places[0]):
            return f"{cause}, and they cannot be replaced by copies ({why})"
        return f"{cause}. They will be replaced by copies now, so run the command again"

    def _of_missing_path(self, command: str, output: str) -> str:
        for word, path in self._paths_near(_NOT_FOUND, output):
            # After a `cd`, nobody knows where a relative path started. A URL's path is no file's.
            is_unknown = not os.path.isabs(word) and "cd " in command
            if is_unknown or not os.path.isdir("/".join(path.split("/")[:2])):
                continue
            kind = self.plan.kind_at(path)
            is_temporary = within_any(path, TEMPORARY_FOLDERS) and os.path.isabs(word)
            is_ours = within_any(path, ("/dev", "/proc", "/run"))
            if kind in ("blank", "scratch") and not is_temporary and not is_ours:
                return (
                    f"the user's {path} is not in sight here. If there is one, the user can add it "
                    "with --expose"
                )
        return ""

    def _of_network(self, command: str, output: str) -> str:
        if self.network == "all":
            return ""
        nobody_listens = _NOBODY_LISTENS.search(output)
        if nobody_listens and _OWN_LOOPBACK.search(f"{output} {command}"):
            return (
                "localhost is this command's own, and servers end with the command that started "
                "them. Start a server and use it in one command. To reach a server of the user's, "
                "they can pass --allow-host localhost:PORT"
            )
        if not _NO_ROUTE.search(output):
            return ""
        if self.network == "some hosts":
            return "other hosts can be reached only through the proxy that $https_proxy names"
        return (
            "there is no network. The user can allow a host with --allow-host, or every host with "
            "--allow-network"
        )

    def _hidden_file_in(self, output: str) -> str:
        words = {quoted or plain.rstrip(".") for quoted, plain in _WORD.findall(output)}
        names = set(map(os.path.basename, words))
        for path, kind in self.plan.kinds.items():
            if kind == "hidden" and self.boundary.holds(path) and os.path.basename(path) in names:
                return self.boundary.relative(path)
        return ""

    def _paths_near(self, complaint: re.Pattern[str], output: str) -> Iterator[tuple[str, str]]:
        """Each word of the complaining lines, and the path that it would be.

        A line often starts with the name of the program, so its last words are tried first.
        """
        if not complaint.search(output):
            return
        for line in list(filter(complaint.search, output.split("\n")))[:_MAX_LINES]:
            said = complaint.sub("", line[-1000:])
            words = [quoted or plain for quoted, plain in _WORD.findall(said)]
            for word in reversed(words[1:] or words):
                yield word, os.path.realpath(os.path.join(self.boundary.root, word))
