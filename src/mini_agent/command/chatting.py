"""`--chat`: the terminal layer's chat, wired to the command's runs and actions."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from mini_agent.approval import allow_all
from mini_agent.command import actions
from mini_agent.command.advice import how_to_resume
from mini_agent.command.process import Signals
from mini_agent.command.runs import Run
from mini_agent.command.workbench import Workbench
from mini_agent.errors import SandboxError
from mini_agent.session import read_records
from mini_agent.terminal.chat import Chat
from mini_agent.terminal.lines import Line, count
from mini_agent.terminal.transcript import Tally
from mini_agent.types import Approval, BeforeToolCall, ModelClient, ToolCall, UserMessage
from mini_agent.unattended import Outcome, Stop


async def chat(bench: Workbench, client: ModelClient, first_task: str, signals: Signals) -> Outcome:
    options = bench.options
    greeting = [Line(f"mini-agent · {options.model} · {options.workspace}", "bold")]
    if earlier := len(bench.record.messages):
        greeting.append(
            Line(f"Resumed after {count(earlier, 'message')}; --show prints them.", "dim")
        )
    policy: BeforeToolCall | None = allow_all if options.allow_bash else None
    try:
        await bench.verify_sandbox()
    except SandboxError as error:  # guard: no-sandbox
        policy = _deny_for_want_of_a_sandbox
        greeting.append(Line(f"Shell commands are off: {error}", "yellow"))

    with ExitStack() as stack:
        conversation = _Conversation(bench, client, stack)
        talk = Chat(
            conversation,
            bench.boundary,
            policy=policy,
            blobs=bench.store.blobs,
            history=bench.path and bench.store.private_folder() / "prompts",
            redact=bench.redact,
        )
        talk.say(*greeting, Line("/help lists the commands. Ctrl-D leaves.", "dim"), Line(""))
        signals.send_to_loop(talk.on_signal)
        exit_code = await talk.run(first_task)
        last = conversation.bench
        if last.path and last.record.messages and not exit_code:
            talk.say(Line(how_to_resume(str(last.path), options), "dim"))
    return Outcome("aborted" if exit_code else "complete", exit_code)


async def _deny_for_want_of_a_sandbox(call: ToolCall) -> Approval:
    return Approval(False, "there is no sandbox here, and the user did not pass --no-sandbox")


@dataclass
class _Conversation:
    bench: Workbench
    client: ModelClient
    stack: ExitStack

    async def run(
        self, task: str, stop: Stop, on_event: Callable[[object], None], policy: BeforeToolCall
    ) -> Outcome:
        return await Run(self.bench, stop, policy, on_event).task(UserMessage(task), self.client)

    async def diff(self) -> Outcome:
        return await actions.diff(self.bench.record.notes, self.bench.boundary, self.bench.store)

    async def undo(self) -> Outcome:
        return await actions.undo(self.bench)

    def usage(self) -> str:
        tally, bench = Tally(), self.bench
        for record in read_records(bench.path) if bench.path else bench.record.messages:
            tally.add(record)
        return str(tally)

    def start_over(self) -> None:
        old = self.bench
        path = old.path and old.store.new_session(old.options.workspace)
        self.bench = self.stack.enter_context(Workbench(old.options, path, old.store, old.redact))
        old.close()
