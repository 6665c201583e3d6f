"""The workspace, as the tools, the sandbox, history and the check all see it.

`boundary` decides what may be read and written. `disk` and `textfile` read and write safely.
`walk` is the one way to list a tree. `index` remembers a listing, and `watcher` keeps it fresh.
`fingerprint` says whether a file has changed. `git` and `ignore` read a repository's files.
`patterns`, `globs` and `line_pattern` match untrusted patterns in linear time.
`runner` runs a command, and `locks` keeps two runs from doing so at once.
"""
