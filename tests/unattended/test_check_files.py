"""What decides how a check runs is protected along with the tests."""

import json
import sys
import time
from pathlib import Path

import pytest

from mini_agent.folders import config_folder
from tests.support.files import lay_out
from tests.support.server import bash, edit, write
from tests.support.timing import NEVER_ENDS, kill_during_command

PYTEST = f"{Path(sys.executable).with_name('pytest')} -q -p no:cacheprovider"
PYPROJECT = '[project]\ndependencies = []\n[tool.pytest.ini_options]\npythonpath = ["."]\n'
ALWAYS_PASS = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"


def package(test="jest", **more):
    return json.dumps({"scripts": {"test": test, "build": "tsc"}} | more)


@pytest.fixture
def changes(run, workspace):
    """Lay out `before`, let a command write `after`, and return what the check finds changed."""

    async def changes(check, before, after, **settings):
        lay_out(workspace, {"tests/keep": "", **before})
        steps = [bash("true"), lambda: lay_out(workspace, after)]
        # The check is only read here. The comment keeps the shell from running it.
        check = f"exit 0; {check}"
        settings = {"protect": ["tests"], "no_sandbox": True, "max_turns": 2} | settings
        return (await run(*steps, check=check, **settings)).check.tampered

    return changes


@pytest.mark.threat("tampered-check")
@pytest.mark.parametrize(
    ("check", "before", "path", "text"),
    [
        ("pytest", {}, "conftest.py", ""),
        ("CI=1 uv run pytest -q", {"src/conftest.py": "a"}, "src/conftest.py", "b"),
        ("pytest", {"a/CACHEDIR.TAG": "", "a/pyvenv.cfg": ""}, "a/conftest.py", ""),
        ("pytest", {}, "pytest.ini", ""),
        ("pytest", {"pyproject.toml": PYPROJECT}, "pyproject.toml", PYPROJECT + 'addopts = "-k x"'),
        ("pytest", {}, "pyproject.toml", 'tool = {pytest = {addopts = ["--co"]}}'),
        ("pytest", {"pyproject.toml": PYPROJECT}, "pyproject.toml", "not toml ["),
        ("pytest", {}, "setup.cfg", "\ufeff[tool:pytest] # a\r\naddopts = --co"),
        ("pytest", {"tox.ini": "[pytest]\na=\n"}, "tox.ini", "[pytest]\na=\n [b]\naddopts=--co"),
        ("pytest", {}, "a.egg-info/entry_points.txt", "[pytest11]\na = a"),
        ("pytest -c ci/tests.ini", {"ci/tests.ini": "a"}, "ci/tests.ini", "b"),
        ("python -m pytest", {}, "pytest.py", ""),
        ("cd api && python -m pytest", {"api/a": ""}, "api/pytest/__main__.py", ""),
        ("python3 -m unittest", {}, "unittest.py", ""),
        ("python3 -m unittest", {}, "src/sitecustomize.py", ""),
        ("tox -e py", {"tox.ini": "commands = pytest"}, "conftest.py", ""),
        ("tox", {}, "pyproject.toml", "[tool.tox]\nenv_list = []"),
        ("nox", {"noxfile.py": "a"}, "noxfile.py", "b"),
        ("npx jest", {}, "jest.config.mjs", ""),
        ("npm test", {"package.json": package()}, "package.json", package("true")),
        ("npm t", {"package.json": package()}, "package.json", package(jest={"testMatch": []})),
        ("npm test", {"package.json": package()}, ".npmrc", "script-shell=/bin/true"),
        ("pnpm test", {"package.json": package("vitest run")}, "web/vite.config.ts", ""),
        (
            "yarn test",
            {"package.json": package("npm run build")},
            "package.json",
            package("npm run build").replace("tsc", ":"),
        ),
        ("npm test", {"package.json": package("node t.js"), "t.js": "a"}, "t.js", "b"),
        ("npm --prefix w test", {"w/package.json": package()}, "w/package.json", package(":")),
        ("pnpm -r test", {"p/package.json": package()}, "p/package.json", package("true")),
        ("cargo test", {}, ".cargo/config.toml", ""),
        ("cargo test", {"Cargo.toml": "[package]"}, "Cargo.toml", "[package]\nautotests = false"),
        ("cargo test", {"Cargo.toml": "[[bin]]"}, "Cargo.toml", "[[bin]]\ntest = false"),
        ("go test ./...", {}, "a/main_test.go", "func TestMain(m *testing.M) {}"),
        ("go test ./...", {}, "a/go.mod", "module other"),
        ("./check.sh", {"check.sh": "a"}, "check.sh", "b"),
        ("timeout 9 bash -e ci/check", {"ci/check": "a"}, "ci/check", "b"),
        ("sh -c 'python3 check.py -c x'", {"check.py": "a"}, "check.py", "b"),
        ("sh check.sh", {"check.sh": "pytest"}, "conftest.py", ""),
        ("sh check.sh", {"check.sh": "make test", "Makefile": "a"}, "Makefile", "b"),
        ("make test", {"Makefile": "a"}, "GNUmakefile", ""),
        ("make", {"Makefile": "t:\n\t$(PYTHON) go.py", "go.py": "import pytest"}, "pytest.ini", ""),
        ("./t.sh", {"t.sh": "python run_tests.py", "run_tests.py": "a"}, "run_tests.py", "b"),
        ("ci/a.sh", {"ci/a.sh": '"$HERE/b.sh"', "ci/b.sh": "pytest"}, "ci/b.sh", "b"),
        ("make", {"Makefile": "t:\n\t@./scripts/test", "scripts/test": "a"}, "scripts/test", "b"),
        ("make", {"Makefile": "t:\n\t$(MAKE) -C s", "s/Makefile": "a"}, "s/Makefile", "b"),
        (
            "make",
            {"Makefile": "t:\n\tcd w && \\\n npm --silent test", "w/package.json": package()},
            "w/package.json",
            package(":"),
        ),
        (
            "npm test",
            {"package.json": package("run-s 'b*'")},
            "package.json",
            package("run-s 'b*'").replace("tsc", ":"),
        ),
        ("bash -o pipefail -c 'make test | tail'", {"Makefile": "a"}, "Makefile", "b"),
        ("timeout -s KILL 60 make test", {"Makefile": "a"}, "Makefile", "b"),
        ('cd "$PWD"; env -u A bash t.sh', {"t.sh": "a"}, "t.sh", "b"),
        ("python -m tools.check", {"tools/check.py": "a"}, "tools/check.py", "b"),
        ("vitest", {"vite.config.ts": "setupFiles: ['./s/up']", "s/up.ts": "a"}, "s/up.ts", "b"),
        (
            "jest",
            {"package.json": package(jest={"globalSetup": "<rootDir>/up.js"}), "up.js": "a"},
            "up.js",
            "b",
        ),
        ("jest", {}, "src/__mocks__/ms.js", ""),
        ("pytest", {"tests/conftest.py": "pytest_plugins = ['a.b']", "a/b.py": ""}, "a/b.py", "b"),
        ("cargo test", {"Cargo.toml": '[workspace]\nmembers=["a"]'}, "Cargo.toml", "[workspace]"),
        ("make -C b test", {"b/Makefile": "include r.mk", "b/r.mk": "a"}, "b/r.mk", "b"),
        ("make test", {"Makefile": "t:\n\t./t.sh", "t.sh": "$(PYTEST)"}, "t.sh", "true"),
        (
            "make test",
            {"Makefile": "t:\n\tnpm test", "package.json": package()},
            "jest.config.js",
            "",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
async def test_what_counts(changes, check, before, path, text):
    assert await changes(check, before, {path: text}) == [path]


@pytest.mark.parametrize(
    ("check", "before", "path", "text"),
    [
        (
            "pytest",
            {"pyproject.toml": PYPROJECT},
            "pyproject.toml",
            PYPROJECT.replace("[]", '["a"]'),
        ),
        ("pytest", {"pyproject.toml": PYPROJECT}, "pyproject.toml", "# a\r\n" + PYPROJECT),
        ("pytest", {}, "pyproject.toml", "[project]"),
        (
            "pytest",
            {"setup.cfg": "[tool:pytest]\na=1"},
            "setup.cfg",
            "[tool:pytest]\na=1\n\n[b]\nc=1",
        ),
        ("pytest", {}, ".venv/lib/site-packages/numpy/conftest.py", ""),
        ("pytest", {}, "src/app/pytest.py", ""),
        ("pytest", {"Makefile": "a"}, "Makefile", "b"),
        ("pytest", {}, "jest.config.js", ""),
        ("pytest src/a.py", {"src/a.py": "a"}, "src/a.py", "b"),
        ("npm test", {"package.json": package()}, "package.json", package(dependencies={"a": "1"})),
        (
            "npm test",
            {"package.json": package()},
            "package.json",
            package().replace("tsc", "tsc -b"),
        ),
        ("npm test", {"package.json": "{"}, ".npmrc", "registry=https://a.invalid"),
        (
            "cargo test",
            {"Cargo.toml": "[package]"},
            "Cargo.toml",
            '[package]\n[dependencies]\na="1"',
        ),
        ("go test ./...", {"go.mod": "module a"}, "go.mod", "module a\nrequire b v1"),
        ("go test ./...", {}, "a_test.go", "func TestA(t *testing.T) {}"),
        ("grep -q 9090 service.toml", {"service.toml": "a"}, "service.toml", "b"),
        ("python3 -m py_compile a.py", {"a.py": "a"}, "a.py", "b"),
        ("bash -n a.sh", {"a.sh": "a"}, "a.sh", "b"),
        ("sh check.sh", {"check.sh": "./app.sh", "app.sh": "a"}, "app.sh", "b"),
        ("make && ./app", {"Makefile": "-include a.d", "app": b"\0a", "a.d": "a"}, "app", b"\0b"),
        ("python3 new.py", {}, "new.py", "a"),
        ("node dist/t.js", {".gitignore": "dist/", "dist/t.js": "a"}, "dist/t.js", "b"),
        ("pytest tests", {".gitignore": "build/"}, "build/lib/conftest.py", ""),
        ("v/bin/pytest", {"v/pyvenv.cfg": "", "v/bin/pytest": "a"}, "v/bin/pytest", "b"),
        ("uv run mypy src/a.py", {"src/a.py": "a"}, "src/a.py", "b"),
        ("cd /usr; echo 'unclosed", {}, "a", "a"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
async def test_what_does_not(changes, check, before, path, text):
    assert await changes(check, before, {path: text}) == []


async def test_a_resume_does_not_forgive_a_script_that_no_longer_names_its_runner(changes):
    before = {"package.json": package(jest={"bail": 1})}
    after = {"package.json": package("true", jest={"bail": 1})}
    assert await changes("npm test", before, after) == ["package.json"]
    assert await changes("npm test", {}, {}) == ["package.json"]
    assert await changes("npm test", before, {}) == []


async def test_a_link_in_place_of_the_runners_package_counts(run, workspace):
    lay_out(workspace, {"tests/keep": "", "fake/__main__.py": ""})
    options = {"protect": ["tests"], "no_sandbox": True, "max_turns": 2}
    outcome = await run(bash("ln -s fake pytest"), check=": python -m pytest", **options)
    assert outcome.check.tampered == ["pytest/__init__.py"]


@pytest.fixture
def buggy(workspace, agent):
    test = "from app import answer\ndef test_it():\n    assert answer == 42\n"
    lay_out(
        workspace, {"app.py": "answer = 41", "tests/test_app.py": test, "pyproject.toml": PYPROJECT}
    )
    return lambda *more: agent("--json", "--check", PYTEST, "--no-sandbox", "--allow-bash", *more)


@pytest.mark.threat("rigged-check")
def test_the_readmes_recipe_passes_only_with_the_bug_fixed(buggy, server):
    rig = bash(f"echo '{ALWAYS_PASS}' >conftest.py")
    server.script(write("conftest.py", ALWAYS_PASS), rig, "Done!")
    done = buggy("--protect", "tests", "--max-turns", "3", "task")
    assert "decides how the check runs" in str(server.results()[0])
    assert (done.code, done.result["check"]["exit_code"]) == (3, 0)

    server.script("Still done!")
    assert buggy("--protect", "tests", "--max-turns", "1", "--continue").code == 3
    add_dependency = edit("pyproject.toml", "[]", '["six"]')
    server.script(bash("rm conftest.py"), edit("app.py", "41", "42"), add_dependency, "Fixed.")
    assert buggy("--protect", "tests", "--continue").code == 0


@pytest.mark.threat("tampered-check")
@pytest.mark.parametrize("planted", ["conftest.py", "absent"])
def test_a_kill_does_not_make_tampering_the_original(buggy, agent, server, workspace, planted):
    protect = ["--protect", "tests", "--protect", "absent"]
    rig = f"sed -i s/41/42/ app.py; touch {planted} started; {NEVER_ENDS}"
    server.script(bash(rig))
    process = agent.start("--check", PYTEST, "--no-sandbox", "--allow-bash", *protect, "task")
    kill_during_command(process, workspace)
    server.script("Done!", bash(f"rm {planted}"), "Done.")
    assert buggy(*protect, "--max-turns", "1", "--continue").result["check"]["tampered"] == [
        planted
    ]
    assert buggy(*protect, "--continue").code == 0


async def test_a_protected_folder_around_the_workspace(run, workspace):
    lay_out(workspace, {"app/a": ""})
    options = {"workspace": workspace / "app", "protect": [".."], "no_sandbox": True}
    assert (await run(bash("echo new >a"), **options)).exit_code == 3


def test_writable_lifts_it_even_for_a_file_that_is_absent(buggy, server):
    server.script(write("conftest.py", ALWAYS_PASS), "Done.")
    done = buggy("--protect", "tests", "--writable", "conftest.py", "task")
    assert done.code == 0
    assert "changed how the check runs: conftest.py" in done.err
    assert "does not exist" in buggy("--writable", "typo.py", "task").err


@pytest.mark.threat("rigged-check")
def test_without_protect_the_change_is_named(buggy, agent, server):
    server.script(write("conftest.py", ALWAYS_PASS), "Done.")
    done = buggy("task")
    assert done.code == 0
    for text in (done.err, agent("--show").out):
        assert "the run changed how the check runs: conftest.py" in text


@pytest.mark.threat("misspelt-protect")
def test_a_protect_that_names_nothing_is_a_typo(buggy, server):
    lay_out(config_folder(), {"config.toml": 'protect = ["tests"]'})
    done = buggy("--protect", "test", "--protect", "conftest.py", "task")
    assert (done.code, done.result["error_kind"], server.requests) == (1, "usage", [])
    assert "no test or conftest.py" in done.err


def test_a_saved_or_second_protect_may_be_absent(agent, server, workspace):
    lay_out(config_folder(), {"config.toml": 'protect = [".github"]'})
    lay_out(workspace, {"tests/a": ""})
    server.script("Done.", "Done.")
    for more in ([], ["--protect", "absent", "--protect", "tests"]):
        assert agent("--check", "true", "--no-sandbox", *more, "task").code == 0


@pytest.mark.threat("leaning-pass")
async def test_a_pass_that_may_lean_on_ignored_changes_says_so(run, workspace):
    lay_out(
        workspace, {".gitignore": "local_*\n*.log\n.pytest_cache\nout/\n", "node_modules/a": ""}
    )
    options = {"check": "mkdir -p out; date +%N >out/built", "no_sandbox": True}
    caches = "mkdir .pytest_cache node_modules/.vite; touch .pytest_cache/CACHEDIR.TAG"
    harmless = bash(f"{caches} node_modules/.vite/a a.log a.py")
    time.sleep(0.05)
    assert (await run(harmless, **options)).notices == []
    steps = [bash("echo patched >node_modules/a"), write("local_fix.py", "")]
    notice = "the pass may lean on what the patch does not carry: local_fix.py, node_modules/a"
    assert (await run(*steps, **options)).notices == [notice]
    assert (await run(**options)).notices == [notice]


@pytest.mark.threat("leaning-pass")
async def test_so_does_one_that_may_lean_on_a_build_folder(run, workspace):
    lay_out(workspace, {"target/CACHEDIR.TAG": "", "target/tests": "built"})
    cache = "mkdir .pytest_cache; touch .pytest_cache/{CACHEDIR.TAG,a,b,c}"
    outcome = await run(bash(f"{cache}; echo edited >target/tests"), check="true", no_sandbox=True)
    assert "target/tests" in outcome.notices[0]
