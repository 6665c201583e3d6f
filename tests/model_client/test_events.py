"""Our decoder of server-sent events, held to the SDK's."""

from itertools import pairwise

from anthropic._streaming import SSEDecoder
from hypothesis import given, settings
from hypothesis import strategies as st

from mini_agent.model_client.events import EventDecoder

PIECES = ["event", "data", "id", ":", ": ", " ", "a", "é\u2028", "\n", "\n\n", "\r", "\r\n"]
STREAMS = st.lists(st.sampled_from([*PIECES, "\nevent: e\n", "\ndata: d\n"]), max_size=40)


@settings(max_examples=500)
@given(STREAMS, st.sets(st.integers(0, 120)))
def test_it_finds_the_same_events_wherever_the_chunks_end(pieces, cuts):
    stream = "".join(pieces).encode()
    expected = [(each.event or "", each.data) for each in SSEDecoder().iter_bytes(iter([stream]))]
    decoder = EventDecoder()
    chunks = (stream[start:end] for start, end in pairwise([0, *sorted(cuts), len(stream) + 120]))
    found = [event for chunk in chunks for event in decoder.feed(chunk)]
    decoded = [(name.decode(), data.decode()) for name, data in found]
    assert list(filter(any, decoded)) == list(filter(any, expected))
