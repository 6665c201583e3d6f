"""Untrusted patterns, all run by RE2, whose time is linear in the text.

The libraries are imported on first use, since most runs start without them.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from mini_agent.errors import ToolError
from mini_agent.text import valid_text

# Linear time is still the text's length times the size of the compiled pattern.
_MAX_PROGRAM_SIZE = 20_000
# git knows these; pathspec does not.
_CLASSES = {"alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "digit": "0-9", "lower": "a-z", "upper": "A-Z"}


def compile_regex(pattern: str) -> Any:
    """A pattern that matches within single lines of UTF-8 bytes."""
    import re2

    try:
        regex = re2.compile(f"(?m){pattern}".encode(), _options(never_nl=True))
    except re2.error as error:  # guard: malformed-arguments
        reason = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise ToolError(
            f"Invalid pattern: {reason}. The syntax is RE2's: no look-around or back-references."
        ) from None
    if regex.programsize > _MAX_PROGRAM_SIZE:  # guard: endless-search
        raise ToolError("The pattern is too complex. Use smaller repeat counts.")
    return regex


@lru_cache(maxsize=512)
def compile_ignore_rules(text: str) -> Callable[[str], bool | None]:
    """What a `.gitignore` says of a path: ignored, kept or nothing. A folder's ends in a slash.

    pathspec translates the patterns. Its own matcher also lets a pattern speak for all that is
    below a folder, which differs from git once a rule is negated; so paths are matched whole.
    """
    import re2
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    patterns = re2.Set.FullMatchSet(_options(dot_nl=True, max_mem=256 << 20))
    verdicts: list[bool] = []
    for line in text.split("\n"):
        # As git does, pass over a line that is not a valid pattern.
        with suppress(ValueError, re2.error):
            spelled_out = re.sub(r"/\*\*(/?) *$", r"/**/*\1", line)
            spelled_out = re.sub(r"\[:(\w+):\]", lambda m: _CLASSES.get(m[1], m[0]), spelled_out)
            regex, ignores = GitIgnoreBasicPattern.pattern_to_regex(spelled_out)
            if regex is not None and ignores is not None:
                patterns.Add(regex if regex.startswith("^") else f".*{regex}")
                verdicts.append(ignores)
    patterns.Compile()

    def verdict(path: str) -> bool | None:
        matches = patterns.Match(valid_text(path))
        return verdicts[max(matches)] if matches else None

    return verdict


def _options(**settings: object) -> Any:
    import re2

    options = re2.Options()
    for name, value in {"log_errors": False, "never_capture": True, **settings}.items():
        setattr(options, name, value)
    return options
