import pytest

from tests.support.terminal import Terminal


@pytest.fixture
def terminal(agent):
    opened = []

    def open_terminal(*arguments, **options):
        opened.append(Terminal(agent, arguments, **options))
        return opened[-1]

    yield open_terminal
    for one in opened:
        one.child.close(force=True)


@pytest.fixture
def chat(terminal):
    return lambda *arguments: terminal("--chat", "--no-sandbox", *arguments)
