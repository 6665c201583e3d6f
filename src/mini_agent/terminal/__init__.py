"""What a person sees: progress, the transcript and the chat.

All untrusted text passes through `printable` on its way out. `rich` and `prompt_toolkit` are
imported only by the modules that need a terminal, and those only when there is one.
"""

from mini_agent.terminal.narrator import Narrator
from mini_agent.terminal.transcript import transcript

__all__ = ["Narrator", "transcript"]
