"""Where the parts are put together: `Settings` says how to run, and `Host` does it.

This file imports nothing, because `--help` reads `options.py` and must stay quick.
"""
