"""What requests cost at Anthropic's list prices. The table is loaded when it is first needed."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from mini_agent.types import Usage


def cost_of(requests: Iterable[Usage], model: str | None, when: str = "") -> float | None:
    """In US dollars; None if the model's price is not known. `when` is an ISO time, or now.

    Each request is priced by itself, because some models cost more above a certain prompt size.
    """
    if not model:
        return None
    import genai_prices

    moment = None
    with suppress(ValueError):
        moment = datetime.fromisoformat(when).astimezone()
    total = 0.0
    # The empty request finds out whether the model is known, even if there is no other.
    for usage in (Usage(), *requests):
        tokens = genai_prices.Usage(
            input_tokens=usage.prompt_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        try:
            price = genai_prices.calc_price(
                tokens, model, provider_id="anthropic", genai_request_timestamp=moment
            )
        except (LookupError, ValueError):
            return None
        total += float(price.total_price)
    return round(total, 8)
