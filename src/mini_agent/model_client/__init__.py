"""The only code that knows Anthropic: a pure mapping each way, and the client that joins them.

The client uses the mappings a piece at a time, as `RequestEncoder` and `ReplyParser`. The two
functions here apply the same code to a whole history and a whole reply.
"""

from mini_agent.model_client.client import AnthropicModelClient
from mini_agent.model_client.reply import to_model_events
from mini_agent.model_client.request import to_anthropic_messages

__all__ = ["AnthropicModelClient", "to_anthropic_messages", "to_model_events"]
