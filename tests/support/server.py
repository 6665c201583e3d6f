"""A scripted Messages API on loopback. It refuses what the service refuses.

A script is a list of steps, one for each request: a `Reply`, an `Http` answer, or a function from
the request's body to either.
"""

import json
import socket
import struct
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support.rules import RefusedError, binding, check_request, sign

_ids = count(1)


@dataclass
class Call:
    """`input` may be raw text, to send JSON that does not parse."""

    name: str
    input: object
    id: str = field(default_factory=lambda: f"toolu_{next(_ids):06}")


@dataclass
class Think:
    text: str | None = ""  # None: redacted


def call(name, /, **arguments):
    return Call(name, arguments)


def bash(command, **more):
    return call("bash", command=command, **more)


def write(path, content, **more):
    return call("write_file", path=path, content=content, **more)


def read(path, **more):
    return call("read_file", path=path, **more)


def edit(path, old_text, new_text, **more):
    return call("edit_file", path=path, old_text=old_text, new_text=new_text, **more)


class Reply:
    """Parts are text, `Call` and `Think`. After `keep` events comes `then`, if it is given:
    "close", "reset", "hang", "pings", or one more event as a dict or as raw bytes.
    """

    def __init__(self, *parts, stop=..., usage=None, details=None, keep=None, then=None, piece=20):
        has_calls = any(isinstance(part, Call) for part in parts)
        self.stop = ("tool_use" if has_calls else "end_turn") if stop is ... else stop
        self.usage = {"input_tokens": 100, "output_tokens": 10} | (usage or {})
        self.parts, self.details, self.keep, self.then = parts, details, keep, then
        self.piece = piece

    def events(self, bound_to=""):
        events = [
            {"type": "message_start", "message": {"usage": self.usage | {"output_tokens": 1}}}
        ]
        thoughts = count()
        for index, part in enumerate(self.parts):
            start, deltas = self._block(part, bound_to, thoughts)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            events.append({"type": "content_block_stop", "index": index})
        ending = {"stop_reason": self.stop, "stop_details": self.details}
        usage = {"output_tokens": self.usage["output_tokens"]}
        events += [
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]
        return events[: self.keep]

    def _block(self, part, bound_to, thoughts):
        if isinstance(part, str):
            return {"type": "text", "text": ""}, self._deltas("text_delta", "text", part)
        if isinstance(part, Call):
            source = part.input if isinstance(part.input, str) else json.dumps(part.input)
            start = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
            return start, self._deltas("input_json_delta", "partial_json", source)
        signature = sign(bound_to, part.text or "", next(thoughts))
        if part.text is None:
            return {"type": "redacted_thinking", "data": signature}, []
        deltas = self._deltas("thinking_delta", "thinking", part.text)
        deltas.append({"type": "signature_delta", "signature": signature})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas

    def _deltas(self, kind, name, text):
        starts = range(0, len(text), self.piece)
        return [{"type": kind, name: text[start : start + self.piece]} for start in starts]


@dataclass
class Http:
    status: int
    body: bytes
    headers: dict = field(default_factory=dict)


def failure(status, kind="api_error", message="it failed", **headers):
    body = json.dumps(error_event(kind, message)).encode()
    return Http(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


def error_event(kind, message="it failed"):
    return {"type": "error", "error": {"type": kind, "message": message}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(length := int(self.headers["Content-Length"]))
        if len(raw) < length:
            raise ConnectionError
        step, bound_to = self.server.answer(raw)
        self.server.headers = self.headers
        if isinstance(step, Http):
            length = {"Content-Length": len(step.body)}
            self._start(step.status, {"Content-Type": "application/json"} | length | step.headers)
            self.wfile.write(step.body)
            return
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self._send(*step.events(bound_to), *[step.then] * isinstance(step.then, dict | bytes))
        if step.then == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        while step.then in ("hang", "pings") and not self.server.closing.wait(0.02):
            self._send(*[{"type": "ping"}] * (step.then == "pings"))
        self.wfile.write(b"0\r\n\r\n")

    def _start(self, status, headers):
        self.send_response(status)
        self.send_header("request-id", f"req_{len(self.server.raw)}")
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, *events):
        frames = (
            e if isinstance(e, bytes) else f"event: {e['type']}\ndata: {json.dumps(e)}\n\n".encode()
            for e in events
        )
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames))

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """With `strict` off it reads no request, so that a benchmark times the client alone."""

    def __init__(self, *steps, strict=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps, self.strict = list(steps), strict
        self.raw, self.requests, self.refusals = [], [], []
        self.closing = threading.Event()
        self._thoughtful = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def script(self, *steps):
        """Plain text or a call stands for a reply of that alone."""
        self.steps = list(steps)

    def answer(self, raw):
        body, bound_to = None, ""
        if self.strict:
            self.raw.append(raw)
            try:
                body = check_request(raw, self._thoughtful)
            except RefusedError as refusal:
                self.refusals.append(str(refusal))
                return failure(400, "invalid_request_error", str(refusal)), ""
            self.requests.append(body)
        step = self.steps.pop(0) if self.steps else failure(400, message="the script has ended")
        step = step(body) if callable(step) else step
        step = Reply(step) if isinstance(step, str | Call) else step
        if any(isinstance(part, Think) for part in getattr(step, "parts", ())):
            self._thoughtful.add(bound_to := binding(body, None))
        return step, bound_to

    def results(self):
        """The tool results in the latest request."""
        blocks = (
            block for message in self.requests[-1]["messages"] for block in message["content"]
        )
        return [block for block in blocks if block["type"] == "tool_result"]

    def handle_error(self, request, client_address):
        # Clients hang up on purpose. Anything else must not pass for a dropped connection.
        if not isinstance(error := sys.exception(), ConnectionError):
            self.refusals.append(repr(error))
