"""The workspace, as the tools, the sandbox, history and the check all see it.

`boundary` decides what may be read and written. `disk` and `textfile` read and write safely.
`walk` is the one way to list a tree, and `ignore` has git's rules.
`fingerprint` says whether a file has changed. `runner` runs a command.
"""
