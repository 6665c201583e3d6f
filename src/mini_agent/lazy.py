"""Importing a package's names on first use, so that no command waits for code it never runs."""

import sys


def find_export(package: str, name: str, modules: "tuple[str, ...]") -> object:
    """Look for `name` in each of the package's `modules` in turn, so list the cheapest first."""
    from importlib import import_module

    for module in modules if name in sys.modules[package].__all__ else ():
        if found := getattr(import_module(f"{package}.{module}"), name, None):
            setattr(sys.modules[package], name, found)
            return found
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
