"""A loopback server that speaks all five APIs and records what it is sent, and a guard that keeps clients on loopback.

The path says which API is meant. The first reply thinks, speaks and calls `read` on each of `files`. Later ones only
speak.
"""

import hashlib
import hmac
import json
import re
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import quote
from zlib import crc32

from rig import write

SIGNATURE = "c2lnbmVk"
_PYTHON_GUARD = """
import sys

def refuse(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0] if isinstance(args[0], str | bytes) else args[1][0] if isinstance(args[1], tuple) else None
        if host not in (None, "127.0.0.1", b"127.0.0.1"):
            print(host, file=open(__file__ + ".refused", "a"), flush=True)
            raise OSError(f"{host} is not loopback")

sys.addaudithook(refuse)
"""
_NODE_GUARD = """
const net = require("node:net"), connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const { host, path } = [args[0]].flat()[0];
  if (path || host === "127.0.0.1") return connect.apply(this, args);
  require("node:fs").appendFileSync(__filename + ".refused", host + "\\n");
  throw new Error(host + " is not loopback");
};
"""


def on_loopback_only(folder, server):
    """Variables that switch off or redirect every metadata address, and make Python and Node refuse other hosts."""
    write(folder / "sitecustomize.py", _PYTHON_GUARD)
    write(folder / "guard.cjs", _NODE_GUARD)
    return {
        "PYTHONPATH": str(folder),
        "NODE_OPTIONS": f"--require {folder / 'guard.cjs'}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": server.url,
        "NO_GCE_CHECK": "true",
        "METADATA_SERVER_DETECTION": "none",
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), server.url[7:]),
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": server.url,
    }


def refused_hosts(folder):
    return [host for log in folder.glob("*.refused") for host in log.read_text().split()]


class Request(NamedTuple):
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    def is_signed_with(self, secret):
        """Checks Signature Version 4 as AWS describes it, with no vendor's library."""
        pattern = r"AWS4-HMAC-SHA256 Credential=[^/]+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        scope, names, signature = re.fullmatch(pattern, self.headers["authorization"]).groups()
        fields = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        canonical = "\n".join(["POST", quote(self.path), "", fields, names, hashlib.sha256(self.raw).hexdigest()])
        digest = hashlib.sha256(canonical.encode()).hexdigest()
        key = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature


def sse(events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(named, events, strict=True)).encode()


def frame(kind, payload, message_type="event"):
    fields = {f":{message_type}-type": kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    content = headers + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(content) + 16, len(headers))
    whole = prelude + struct.pack(">I", crc32(prelude)) + content
    return whole + struct.pack(">I", crc32(whole))


def completions(calls, text, bill, provider=None):
    as_part = {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}
    deltas = [as_part if provider == "mistral" else {"reasoning_content": "Hm."}] if calls else []
    deltas.append({"content": text})
    for index, arguments in enumerate(calls):
        function = {"name": "read", "arguments": json.dumps(arguments)}
        deltas.append({"tool_calls": [{"index": index, "id": f"call0000{index}", "function": function}]})
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 600}} | bill
    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}], "usage": usage}
    return (
        sse([*({"id": "r", "choices": [{"index": 0, "delta": delta}]} for delta in deltas), end]) + b"data: [DONE]\n\n"
    )


def messages(calls, text, bill, model, long):
    thought = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": SIGNATURE}]
    blocks = [({"type": "thinking", "thinking": ""}, thought)] if calls else []
    blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text}]))
    for index, arguments in enumerate(calls):
        start = {"type": "tool_use", "id": f"toolu_{index}", "name": "read", "input": {}}
        blocks.append((start, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    usage = {"input_tokens": 300, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 100}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 100 if long else 0}
    events = [{"type": "message_start", "message": {"id": "r", "model": model, "usage": usage}}]
    for index, (start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 50} | bill})
    return sse([*events, {"type": "message_stop"}])


def responses(calls, text, tier):
    """As Azure does it: the encrypted reasoning comes only in the last event."""
    items = [{"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]}] if calls else []
    items.append({"type": "message", "id": f"msg_{len(calls)}", "content": [{"type": "output_text", "text": text}]})
    for index, arguments in enumerate(calls):
        ids = {"id": f"fc_{index}", "call_id": f"call_{index}"}
        items.append({"type": "function_call", "name": "read", "arguments": json.dumps(arguments), **ids})
    events = [
        {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
        for index, item in enumerate(items)
        for stage in ("added", "done")
    ]
    output = [item | {"encrypted_content": SIGNATURE} if item["type"] == "reasoning" else item for item in items]
    usage = {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 600}}
    response = {"id": "r", "status": "completed", "output": output, "usage": usage, "service_tier": tier}
    return sse([*events, {"type": "response.completed", "response": response}])


def gemini(calls, text):
    parts = [{"text": "Hm.", "thought": True}] if calls else []
    parts.append({"text": text})
    parts += [{"functionCall": {"id": f"c{n}", "name": "read", "args": args}} for n, args in enumerate(calls)]
    if calls:
        parts[2]["thoughtSignature"] = SIGNATURE
    else:
        parts.append({"text": "", "thoughtSignature": SIGNATURE})
    chunks = [{"responseId": "r", "candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "candidatesTokenCount": 30}
    chunks[-1]["usageMetadata"] = usage | {"thoughtsTokenCount": 20}
    return sse(chunks)


def converse(calls, text, long=False):
    thought = [{"reasoningContent": {"text": "Hm."}}, {"reasoningContent": {"signature": SIGNATURE}}]
    blocks = [(None, thought)] if calls else []
    blocks.append((None, [{"text": text}]))
    for index, arguments in enumerate(calls):
        start = {"toolUse": {"toolUseId": f"tooluse_{index}", "name": "read"}}
        blocks.append((start, [{"toolUse": {"input": json.dumps(arguments)}}]))
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, (start, deltas) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        frames += [frame("contentBlockStart", place | {"start": start})] if start else []
        frames += [frame("contentBlockDelta", place | {"delta": delta}) for delta in deltas]
        frames.append(frame("contentBlockStop", place))
    usage = {"inputTokens": 300, "outputTokens": 50, "cacheReadInputTokens": 600, "cacheWriteInputTokens": 100}
    usage["cacheDetails"] = [{"ttl": "1h" if long else "5m", "inputTokens": 100}]
    frames.append(frame("messageStop", {"stopReason": "tool_use" if calls else "end_turn"}))
    return b"".join([*frames, frame("metadata", {"usage": usage})])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, body = self.server.answer(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, raw))
        kind = "application/vnd.amazon.eventstream" if "converse" in self.path else "text/event-stream"
        if isinstance(body, dict):
            kind, body = "application/json", json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Vendors(ThreadingHTTPServer):
    """`script` holds (status, body) to give before the usual replies. `/token` is answered from `tokens`."""

    daemon_threads = True

    def __init__(self, files=(), provider=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests, self.script, self.tokens = [], [], []
        self._calls = [{"path": name} for name in files]
        self._bill = {"cost": 0.0123, "is_byok": False} if provider == "openrouter" else {}
        self._provider = provider

    def answer(self, request):
        if request.path.startswith("/token"):
            return self.tokens.pop(0)
        self.requests.append(request)
        if self.script:
            return self.script.pop(0)
        calls, self._calls = self._calls, []
        text, long = "Looking." if calls else "Done.", b'"1h"' in request.raw
        if "/chat/completions" in request.path:
            return 200, completions(calls, text, self._bill, self._provider)
        if "/messages" in request.path:
            return 200, messages(calls, text, self._bill, request.body["model"], long)
        if "/responses" in request.path:
            return 200, responses(calls, text, "default" if "api-key" in request.headers else "flex")
        return 200, converse(calls, text, long) if "converse" in request.path else gemini(calls, text)

    def handle_error(self, *_):
        """A client leaves a refusal unread when it has new credentials."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
