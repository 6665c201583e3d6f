"""The only code that knows Anthropic: two pure mappings, and the client that joins them."""

from mini_agent.model_client.client import AnthropicModelClient
from mini_agent.model_client.reply import to_model_events
from mini_agent.model_client.request import to_anthropic_messages

__all__ = ["AnthropicModelClient", "to_anthropic_messages", "to_model_events"]
