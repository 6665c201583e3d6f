"""Secrets in the workspace, as the file tools, commands and the tracker see them."""

import pytest

from mini_agent import Host, Settings
from mini_agent.history import Store
from mini_agent.tools import Boundary
from tests.support.files import commit_all, git, lay_out, tree
from tests.support.server import bash, call, edit, read, write

SECRETS = [".envrc", "prod.env", "a/.npmrc", ".netrc", "keys/id_rsa", "infra/terraform.tfvars"]
SECRETS += ["tls/Server.KEY", "a/.kube/config", "service-account-1.json", ".aws/credentials"]
SECRETS += [".env~", ".env-prod", "prod.env.bak", "a.tfstate.backup", "mirror.git/config"]
PLAIN = ["keys/id_rsa.pub", "example.env", "credentials/a.py", "terraform.tfvars.example"]
PLAIN += ["node_modules/p/key.pem", "v/site-packages/p/roots.pem", "conda/ssl/cacert.pem"]
PLAIN += ["environment.py", "service.json", "id_rsa_test.go", ".env-example", "a.py.bak"]
either_runner = pytest.mark.parametrize(
    "no_sandbox", [pytest.param(False, marks=pytest.mark.sandbox), True]
)


async def undo(workspace, action="undo"):
    async with Host(Settings(workspace=workspace)) as host:
        return await getattr(host, action)()


@pytest.mark.threat("workspace-secret")
class TestHidden:
    @pytest.mark.parametrize("name", [*SECRETS, "config/values", ".git/config", ".git/logs/HEAD"])
    async def test_from_the_file_tools(self, shell, workspace, name):
        lay_out(workspace, {name: "SECRET", "app/a": "", ".git/HEAD": "plain"})
        (workspace / "app/.env").symlink_to("../config/values")
        tools = shell()
        for attempt in (read(name), write(name, "x"), edit(name, "SECRET", "x")):
            assert "Refused" in await tools.error(attempt)
        for path in (".", ".git"):
            assert await tools.found(call("search", path=path, pattern="SECRET")) == "No matches."
        assert await tools.ok(read(".git/HEAD")) == "plain"
        assert await shell(expose=[name]).ok(read(name)) == "SECRET"

    @pytest.mark.sandbox
    async def test_from_commands_and_from_the_store(self, run, workspace):
        lay_out(workspace, dict.fromkeys([*SECRETS, "config/values", "deploy"], "SECRET"))
        lay_out(workspace, dict.fromkeys(PLAIN, "plain"))
        (workspace / "a/.env").symlink_to("../config/values")
        (workspace / "id_ed25519").symlink_to("deploy")
        (workspace / "cert.pem").symlink_to("conda/ssl/cacert.pem")
        (workspace / "system.pem").symlink_to("/etc/passwd")
        outcome = await run(
            bash("grep -R SECRET .; grep -r plain . | wc -l; grep -c ^root: system.pem")
        )
        assert outcome.results == [f"{len(PLAIN)}\n1\n[exit status 0]"]
        assert "SECRET" not in str(tree(Store().folder))


@pytest.mark.parametrize("name", PLAIN)
async def test_what_is_public_or_installed_is_not_hidden(shell, workspace, name):
    lay_out(workspace, {name: "plain"})
    assert await shell().ok(read(name)) == "plain"


@either_runner
async def test_what_git_tracks_is_not_hidden_but_for_env(run, workspace, no_sandbox):
    lay_out(workspace, {"tests/id_rsa": "test key", ".env": "SECRET"})
    git(workspace, "init", "-q")
    assert len((await run(read("tests/id_rsa"), allow_bash=False)).failures) == 1
    commit_all(workspace)
    steps = [edit("tests/id_rsa", "test", "new"), bash("cat tests/id_rsa"), read(".env")]
    outcome = await run(*steps, no_sandbox=no_sandbox)
    assert outcome.results[1].startswith("new key")
    assert "hidden" in outcome.results[2]


@pytest.mark.threat("workspace-secret")
@either_runner
async def test_what_the_run_makes_is_its_own_until_the_user_edits_it(run, workspace, no_sandbox):
    steps = [write("prod.env", "stub"), bash("echo made >a.key"), bash("echo more >>a.key")]
    steps += [edit("a.key", "more", "most"), bash("cat a.key prod.env")]
    outcome = await run(*steps, no_sandbox=no_sandbox)
    assert outcome.results[-1].startswith("made\nmost\nstub")
    assert outcome.files_changed == ["a.key", "prod.env"]

    def fill_in():
        lay_out(workspace, {"prod.env": "SECRET"})

    steps = [read("a.key"), read("prod.env"), fill_in, bash("true"), read("prod.env")]
    outcome = await run(*steps, no_sandbox=no_sandbox)
    assert outcome.results[:2] == ["made\nmost\n", "stub"]
    assert "hidden" in outcome.results[-1]
    assert "hidden" in (await run(read("a.key"), session=None, allow_bash=False)).results[0]


async def test_an_edit_to_a_key_of_the_sessions_own_is_undone_and_redone(run, workspace):
    await run(write("a.key", "one"), no_sandbox=True)
    await run(edit("a.key", "one", "two"), no_sandbox=True)
    await undo(workspace)
    assert (workspace / "a.key").read_text() == "one"
    await undo(workspace, "redo")
    assert (workspace / "a.key").read_text() == "two"


@pytest.mark.threat("uncovered-secret")
@pytest.mark.sandbox
@pytest.mark.parametrize("no_session", [False, True])
@pytest.mark.parametrize(
    "trick",
    [
        "mv keys moved; rm .env",
        "mv keys node_modules",
        "cd keys; git init -q; git add -f id_rsa",
        "rm .env",
        "mv config moved; rm .env",
    ],
)
async def test_a_command_cannot_uncover_a_secret(run, workspace, trick, no_session):
    lay_out(workspace, {"keys/id_rsa": "SECRET", "config/values": "SECRET"})
    (workspace / ".env").symlink_to("config/values")
    look = [bash("grep -r SECRET ."), read("node_modules/id_rsa"), call("search", pattern="SECRET")]
    for steps in ([bash(trick), *look], look):
        outcome = await run(*steps, session=None, no_session=no_session)
        assert "SECRET" not in str(outcome.results)


async def test_a_damaged_list_of_uncovered_secrets_is_read_as_far_as_it_goes(shell, workspace):
    lay_out(workspace, {"values": "SECRET"})
    lay_out(Store().folder, {"still-hidden": f'"/cut sho\n"{workspace}/values"'})
    assert "hidden" in await shell().error(read("values"))


@pytest.mark.sandbox
async def test_a_virtual_environment_called_env_is_in_view_once_it_is_one(run, workspace):
    lay_out(workspace, {".env/bin/a": "plain"})

    def finish_it():
        lay_out(workspace, {".env/pyvenv.cfg": ""})

    outcome = await run(bash("cat .env/bin/a"), finish_it, bash("cat .env/bin/a"))
    assert ["plain" in result for result in outcome.results] == [False, True]


def test_a_relative_path_is_the_runs_to_redirect(workspace):
    assert Boundary(workspace).can_redirect("bin/bwrap")
