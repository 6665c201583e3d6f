"""`--chat`: the terminal layer's chat, given a host to talk through."""

from mini_agent.command.options import Arguments
from mini_agent.command.process import Signals
from mini_agent.host.assembly import make_boundary
from mini_agent.host.host import Host
from mini_agent.redaction import Redactor
from mini_agent.terminal.chat import Chat
from mini_agent.terminal.lines import Line, count
from mini_agent.unattended.report import Outcome


async def chat(
    host: Host, arguments: Arguments, first_task: str, warnings: list[str], signals: Signals
) -> Outcome:
    settings = host.settings
    talk = Chat(
        host,
        make_boundary(settings, host.session_path, host.store),
        allows_all=settings.allow_bash,
        blobs=host.store.blobs,
        history=host.session_path and host.store.private_folder() / "prompts",
        redact=Redactor(),
    )
    talk.say(Line(f"mini-agent · {settings.model} · {settings.root}", "bold"))
    if host.messages:
        earlier = count(len(host.messages), "message")
        talk.say(Line(f"Resumed after {earlier}; --show prints them.", "dim"))
    talk.say(*(Line(warning, "yellow") for warning in warnings))
    talk.say(Line("/help lists the commands. Ctrl-D leaves.", "dim"), Line(""))
    signals.send_to_loop(talk.on_signal)
    exit_code = await talk.run(first_task)
    if host.session_path and host.messages and not exit_code:
        talk.say(Line(arguments.how_to_resume(str(host.session_path)), "dim"))
    return Outcome("aborted" if exit_code else "complete", exit_code)
