"""Every session installs from the lock, by hash. Plain `nox` runs lint, typecheck and tests."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import nox
from nox.command import CommandFailed

PYPROJECT = nox.project.load_toml("pyproject.toml")
PYTHONS = nox.project.python_versions(PYPROJECT)
IN_CI = bool(os.environ.get("CI"))
LAYERS_AND_ENTRY = (
    "sandbox/*",
    "unattended/*",
    "history/*",
    "terminal/*",
    "report/*",
    "host/*",
    "command/*",
    "*main*",
)
# Their tests need bubblewrap, inotify and git, and skip where any is missing.
NEED_EQUIPMENT = ("sandbox/*", "workspace/*", "tools/files.py")
LIVE_SETTINGS = ("ANTHROPIC_API_KEY", "ANTHROPIC_MODEL")
# Where every runtime dependency has a wheel. Pip takes a macOS tag to allow older ones too, but
# not a glibc tag, so those are spelled out.
GLIBC_MINORS = range(17, 29)
PLATFORMS = {
    "Linux, glibc 2.28, x86-64": [f"manylinux_2_{minor}_x86_64" for minor in GLIBC_MINORS],
    "Linux, glibc 2.28, ARM64": [f"manylinux_2_{minor}_aarch64" for minor in GLIBC_MINORS],
    "macOS 15, Intel": ["macosx_15_0_x86_64"],
    "macOS 15, Apple silicon": ["macosx_15_0_arm64"],
}

nox.options.error_on_missing_interpreters = IN_CI


def install(session, *, editable=True):
    session.install("--require-hashes", "-r", "requirements.lock")
    session.install("--no-deps", "--no-build-isolation", "--editable=." if editable else ".")


@nox.session
def lint(session):
    """ruff, the direction of dependency, and the workflows."""
    install(session)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-logo")
    if IN_CI or shutil.which("actionlint"):
        session.run("actionlint", external=True)
    else:
        session.warn("actionlint is not installed, so the workflows were not checked")


@nox.session
def typecheck(session):
    """mypy, strict, on the source, with the standard library of each supported Python."""
    install(session)
    for python in PYTHONS:
        session.run("mypy", f"--python-version={python}")


@nox.session
def tests(session):
    """The offline tests, their coverage and the threat map. Arguments go to pytest alone."""
    install(session)
    if session.posargs:
        session.run("pytest", *session.posargs)
        return
    # A session has a Python of its own only under --force-python.
    report = Path("build", f"python{session.python}" if session.python else "tests").absolute()
    shutil.rmtree(report, ignore_errors=True)
    report.mkdir(parents=True)
    session.env["COVERAGE_FILE"] = str(report / ".coverage")
    recording = ["--cov", "--cov-context=test", f"--threat-results={report / 'results.json'}"]
    untestable = () if IN_CI or is_equipped() else NEED_EQUIPMENT
    outside_core = LAYERS_AND_ENTRY + untestable
    strictness = ["--demand-all"] if IN_CI else []
    steps = {
        "the tests": ["pytest", "-q", "--numprocesses=auto", "--cov-report=", *recording],
        "the core's coverage": ["coverage", "report", omitting(outside_core), "--fail-under=100"],
        "the total coverage": ["coverage", "report", omitting(untestable), "--fail-under=95"],
        "the threat map": ["python", "-m", "tests.threats.threat_map", *strictness, str(report)],
    }
    run_all(session, steps)


def run_all(session, steps):
    """Run every step before failing, because the reports matter most when a test has failed."""
    failed = []
    for name, command in steps.items():
        try:
            session.run(*command)
        except CommandFailed:
            failed.append(name)
    if failed:
        session.error(f"these failed: {', '.join(failed)}")


def is_equipped():
    if not shutil.which("git") or not shutil.which("bwrap"):
        return False
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return subprocess.run(trial, capture_output=True, check=False).returncode == 0


def omitting(patterns):
    return "--omit=" + ",".join(f"src/mini_agent/{pattern}" for pattern in patterns)


@nox.session(default=False)
def guards(session):
    """Switch off each guard in turn, and require a test to notice. Arguments are threat ids."""
    install(session)
    session.run("python", "-m", "tests.threats.mutate", *session.posargs)


@nox.session(default=False)
def demo(session):
    """The user story, with a scripted model and no key."""
    install(session)
    session.run("python", "-m", "tests.demo")


@nox.session(default=False)
def bench(session):
    """Time every feature, small and ten times larger. Arguments select rows by name."""
    install(session, editable=False)
    session.run("python", "-m", "tests.benchmarks", *session.posargs)


@nox.session(default=False)
def live(session):
    """One text reply and one tool round trip with the real service. It costs a few cents."""
    if missing := [name for name in LIVE_SETTINGS if not os.environ.get(name)]:
        session.skip(f"{' and '.join(missing)} must be set; no connection was opened")
    install(session)
    session.run("python", "-m", "tests.live")


@nox.session(default=False)
def sdk(session):
    """The adapter's tests against another release of the SDK: nox -s sdk -- VERSION."""
    if len(session.posargs) != 1:
        session.error("name one release: nox -s sdk -- VERSION")
    install(session)
    folder = Path(session.create_tmp())
    (folder / "sdk.in").write_text(f"anthropic=={session.posargs[0]}\n")
    compile_lock(session, folder / "sdk.in", folder / "sdk.lock", "--upgrade")
    session.install("--require-hashes", "-r", str(folder / "sdk.lock"))
    session.run("pytest", "-q", "tests/model_client")


@nox.session(default=False)
def dist(session):
    """Install the wheel, the sdist and a git URL outside the checkout; run the demo on each."""
    install(session)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        session.run(
            "python", "-m", "build", "--no-isolation", f"--outdir={folder / 'dist'}", silent=True
        )
        session.run("python", "-m", "venv", str(folder / "venv"))
        python = partial(session.run, str(folder / "venv/bin/python"), external=True, silent=True)
        # Only what a user gets, so that a dependency that is not declared shows.
        python("-m", "pip", "install", "--require-hashes", "-r", "requirements.runtime.lock")
        for source in (*(folder / "dist").iterdir(), f"git+{Path.cwd().as_uri()}"):
            python(
                "-m",
                "pip",
                "install",
                "--no-deps",
                "--no-build-isolation",
                "--force-reinstall",
                str(source),
            )
            python("-m", "tests.demo", "--installed")


@nox.session(default=False)
def platforms(session):
    """Resolve the runtime lock from wheels alone, for each supported platform and Python."""
    install(session)
    folder = session.create_tmp()
    for name, tags in PLATFORMS.items():
        for python in PYTHONS:
            session.log(f"{name}, Python {python}")
            session.run(
                *("pip", "download", "--require-hashes", "-r", "requirements.runtime.lock"),
                *("--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"),
                *(f"--platform={tag}" for tag in tags),
                silent=True,
                log=False,
            )


@nox.session(python=PYTHONS[0], default=False)
def lock(session):
    """Write both locks, on the oldest Python. Pass --upgrade to move the pins."""
    session.install("--require-hashes", "-r", "requirements.lock")
    compile_lock(session, "requirements.in", "requirements.lock", *session.posargs)

    # pip-compile keeps the pins and hashes that its output already has. Starting from a copy of
    # the full lock, it therefore only removes what a user does not need.
    declared = Path(session.create_tmp(), "runtime.in")
    needs = PYPROJECT["project"]["dependencies"] + PYPROJECT["build-system"]["requires"]
    declared.write_text("\n".join(needs))
    shutil.copy("requirements.lock", "requirements.runtime.lock")
    compile_lock(session, declared, "requirements.runtime.lock", "--no-annotate")


def compile_lock(session, source, target, *options):
    session.run(
        *("pip-compile", "--quiet", "--generate-hashes", "--strip-extras", "--allow-unsafe"),
        # A machine's own index settings must end up neither in the lock nor in its hashes.
        *("--no-emit-index-url", "--no-emit-find-links", "--no-emit-trusted-host"),
        *(f"--output-file={target}", *options, str(source)),
        env={"CUSTOM_COMPILE_COMMAND": "nox -s lock", "PIP_FIND_LINKS": None},
    )
