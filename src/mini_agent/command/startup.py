"""Switches that speed up the command's start. They affect the whole process, so no library may.

Importing the SDK is most of a short run. It defines thousands of types, of which a run uses almost
none. So the garbage collector pauses during the imports, and from Python 3.15 on the modules of
the SDK and of its HTTP library are loaded only when they are first used.
"""

import gc
import os
import sys
from types import ModuleType

_LAZY_PACKAGES = ("anthropic", "httpx2", "httpcore2")
_STREAM_HELPERS = "anthropic.lib.streaming"


def speed_up_imports() -> None:
    """`imports_are_done` ends the collector's pause."""
    gc.disable()
    # Pydantic would search every installed package for plug-ins, and run any that it found.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    # The command sets up no tracer, so the SDK would make spans for nobody.
    os.environ["ANTHROPIC_OPEN_TELEMETRY"] = "false"


def make_sdk_lazy() -> None:
    """Call this late: the filter also overrules the lazy imports of the standard library."""
    if sys.version_info >= (3, 15) and not gc.isenabled():
        sys.set_lazy_imports_filter(_may_be_lazy)
        sys.set_lazy_imports("all")
        # We read streams ourselves. The SDK's helpers cannot be made lazy, and would take half
        # of its import. It is pinned to one release, in which nothing that we call needs them.
        sys.modules[_STREAM_HELPERS] = ModuleType(_STREAM_HELPERS)


def imports_are_done() -> None:
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _may_be_lazy(importer: str | None, imported: str, names: object) -> bool:
    return (importer or "").startswith(_LAZY_PACKAGES)
