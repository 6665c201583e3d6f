"""What decides how each test runner runs. A new runner needs only a row in this table.

A pattern is matched against a file's name, wherever the file lies. One with a slash is matched
against the end of its path. One that starts with "./" counts only where the check runs.
"""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Runner:
    """`words` in a check, or in a script that it runs, show that the runner is used.

    `files` are the runner's own. In a shared file, only the `sections` count: keys with dots for
    TOML and JSON, section names for INI, and regular expressions for anything else.

    Both can name more files for the runner to load, under a key that matches `loads`. With
    `runs_others`, they are also read for the names of other runners.
    """

    words: str
    files: tuple[str, ...] = ()
    sections: dict[str, tuple[str, ...]] = field(default_factory=dict)
    loads: str = ""
    runs_others: bool = False


def _stand_ins(*modules: str) -> tuple[str, ...]:
    """`python -m` looks in the current folder first, and Python runs its start-up hooks itself."""
    forms = ("./{}.py", "./{}.pyc", "./{}/__init__.py*", "./{}/__main__.py*")
    hooks = ("sitecustomize.py*", "usercustomize.py*", "sitecustomize/*", "usercustomize/*")
    return (*(form.format(module) for module in modules for form in forms), *hooks)


# These run each package's own script, and with it whichever runner that names.
_EVERY_PACKAGE = (
    r"turbo|lerna|nx|(npm|pnpm|yarn)\b.{0,200}\s(-r|-w|-ws|-F|--recursive|--filter|-*workspaces?)"
)

_SET_UP = r"setupFiles\w*|globalSetup|globalTeardown"

RUNNERS = (
    Runner(
        words=r"py\.?test",
        files=(
            *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
            *_stand_ins("pytest", "_pytest", "pluggy"),
        ),
        sections={
            "pyproject.toml": ("tool.pytest", "project.entry-points.pytest11"),
            "setup.cfg": ("tool:pytest",),
            "tox.ini": ("pytest",),
            "entry_points.txt": ("pytest11",),
        },
        loads="pytest_plugins",
    ),
    Runner(words="unittest", files=_stand_ins("unittest")),
    Runner(
        words="tox",
        files=("tox.ini", "tox.toml", "toxfile.py", *_stand_ins("tox")),
        sections={"pyproject.toml": ("tool.tox",), "setup.cfg": ("tox:tox", "testenv*")},
        runs_others=True,
    ),
    Runner(words="nox", files=("noxfile.py", *_stand_ins("nox")), runs_others=True),
    Runner(
        words=f"jest|react-scripts|{_EVERY_PACKAGE}",
        files=("jest.config.*", "jest.setup.*", "jest-preset.*", "setupTests.*", "__mocks__/*"),
        sections={"package.json": ("jest",)},
        loads=_SET_UP,
    ),
    Runner(
        words=f"vitest|{_EVERY_PACKAGE}",
        files=(
            *("vitest.config.*", "vitest.*.config.*", "vitest.workspace.*", "vitest.projects.*"),
            *("vite.config.*", "vitest.setup.*", "setupTests.*"),
        ),
        loads=_SET_UP,
    ),
    Runner(
        words=_EVERY_PACKAGE,
        files=("turbo.json", "lerna.json", "nx.json"),
        sections={
            "package.json": ("scripts.pretest", "scripts.test", "scripts.posttest", "workspaces")
        },
    ),
    Runner(words="mocha", files=(".mocharc.*",), sections={"package.json": ("mocha",)}),
    # These settings can swap the shell that runs a script, or load code into every `node`.
    Runner(
        words="npm|npx|pnpm|yarn",
        files=("./.pnpmfile.cjs",),
        sections={
            "./.npmrc": (r"(?im)^.*(shell|scripts|node[-_]options|present|workspace).*",),
            "./.yarnrc": (r"(?im)^.*(shell|scripts|yarn-path).*",),
            "./.yarnrc.yml": (r"(?im)^.*(yarnPath|plugins|path:).*",),
            "./pnpm-workspace.yaml": (r"(?im)^.*(shell|nodeOptions).*",),
        },
    ),
    Runner(
        words="cargo",
        files=(".cargo/config", ".cargo/config.toml", ".config/nextest.toml", "rust-toolchain*"),
        sections={
            "Cargo.toml": (
                *("test", "package.autotests", "lib.test", "lib.doctest", "lib.harness"),
                *("bin.test", "bin.harness", "workspace.default-members", "workspace.exclude"),
                *("profile.test", "profile.dev.debug-assertions", "features.default"),
                *("workspace.members", "profile.dev.overflow-checks"),
            ),
        },
    ),
    # A new `go.mod` takes its folder out of `./...`, and a `TestMain` need not run any test.
    Runner(
        words=r"go\)?\s+(-C\s+\S+\s+)?test|gotestsum",
        files=("go.work",),
        sections={
            "go.mod": (r"(?m)^\s*module\b.*", r"(?m)^\s*ignore\s*(\([^)]*\)|.*)"),
            "*_test.go": (r"(?ms)\bfunc\s+TestMain\s*\(.*?(^\}|\Z)",),
        },
    ),
)


def runners_in(text: str) -> list[Runner]:
    return [each for each in RUNNERS if re.search(rf"(?i)(?<![a-z])({each.words})\b", text)]
