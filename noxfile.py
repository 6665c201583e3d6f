"""Every session installs from the lock, by hash. Plain `nox` runs lint, typecheck and tests."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import nox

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
    """mypy, strict, on the source."""
    install(session)
    session.run("mypy")


@nox.session(python=PYTHONS)
def tests(session):
    """The offline tests, their coverage and the threat map. Arguments go to pytest alone."""
    install(session)
    if session.posargs:
        session.run("pytest", *session.posargs)
        return
    report = Path("build", f"python{session.python}").absolute()
    shutil.rmtree(report, ignore_errors=True)
    report.mkdir(parents=True)
    session.env["COVERAGE_FILE"] = str(report / ".coverage")
    session.run(
        *("pytest", "-q", "--numprocesses=auto", "--cov", "--cov-context=test", "--cov-report="),
        f"--threat-results={report / 'results.json'}",
    )
    untestable = () if IN_CI or is_equipped() else NEED_EQUIPMENT
    session.run("coverage", "report", omitting(LAYERS_AND_ENTRY + untestable), "--fail-under=100")
    session.run("coverage", "report", omitting(untestable), "--fail-under=95")
    strictness = ["--demand-all"] if IN_CI else []
    session.run("python", "-m", "tests.threats.threat_map", *strictness, str(report))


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
        # Only what the project declares, at the lock's versions, so that an omission shows.
        declared = PYPROJECT["project"]["dependencies"] + PYPROJECT["build-system"]["requires"]
        (folder / "user.in").write_text("\n".join(declared))
        compile_lock(session, folder / "user.in", shutil.copy("requirements.lock", folder))
        session.run("python", "-m", "venv", str(folder / "venv"))
        python = partial(session.run, str(folder / "venv/bin/python"), external=True, silent=True)
        python("-m", "pip", "install", "--require-hashes", "-r", str(folder / "requirements.lock"))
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


@nox.session(python=PYTHONS[0], default=False)
def lock(session):
    """Write requirements.lock, on the oldest Python. Pass --upgrade to move the pins."""
    session.install("--require-hashes", "-r", "requirements.lock")
    compile_lock(session, "requirements.in", "requirements.lock", *session.posargs)


def compile_lock(session, source, target, *options):
    session.run(
        *("pip-compile", "--quiet", "--generate-hashes", "--strip-extras", "--allow-unsafe"),
        # A machine's own index settings must end up neither in the lock nor in its hashes.
        *("--no-emit-index-url", "--no-emit-find-links", "--no-emit-trusted-host"),
        *(f"--output-file={target}", *options, str(source)),
        env={"CUSTOM_COMPILE_COMMAND": "nox -s lock", "PIP_FIND_LINKS": None},
    )
