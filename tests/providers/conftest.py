import json
from contextlib import AsyncExitStack

import pytest

from pi_core.messages import AssistantMessage, UserMessage
from pi_core.model import ModelRequest, ProviderError
from pi_core.providers.models import Models
from rig import API_KEY
from scripted_model import ScriptedModel


class Recorder:
    """An Exchange that notes each call, and changes what a test tells it to."""

    def __init__(self, set_headers=None, edit_payload=None, on_updates=None):
        self.calls, self.batches = [], []
        self._set_headers, self._edit_payload, self._on_updates = set_headers or {}, edit_payload, on_updates
        self.wants_payload, self.wants_raw_events = edit_payload is not None, False

    async def headers(self, headers):
        self.calls.append("headers")
        self.offered = dict(headers)
        return headers | self._set_headers

    async def payload(self, payload):
        self.calls.append("payload")
        return self._edit_payload(payload)

    async def response(self, status, headers):
        self.calls.append("response")
        self.status, self.response_headers = status, headers

    async def started(self):
        self.calls.append("started")

    def updates(self, updates):
        self.batches.append(updates)
        if self._on_updates:
            self._on_updates()

    @property
    def all_updates(self):
        return [update for batch in self.batches for update in batch]


class Line:
    """Models, with one model chosen."""

    def __init__(self, models, pattern, server=None):
        self.models, self.server = models, server
        self.model = models.resolve(pattern)[0]

    async def ask(self, *messages, exchange=None, **fields):
        self.reply, self.exchange = AssistantMessage([], stop_reason="pending"), exchange or Recorder()
        fields = {
            "model": self.model,
            "system_prompt": "Be brief.",
            "messages": messages or [UserMessage("hi")],
        } | fields
        await self.models.stream(ModelRequest(**fields), self.reply, self.exchange)
        return self.reply

    async def fail(self, *messages, **fields):
        with pytest.raises(ProviderError) as caught:
            await self.ask(*messages, **fields)
        return caught.value

    @property
    def body(self):
        return json.loads(self.server.requests[-1][1])

    @property
    def headers(self):
        return self.server.requests[-1][0]


def _as_reply(reply):
    """A list is the events of a stream."""
    if not isinstance(reply, list):
        return reply
    return {"raw": "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in reply)}


@pytest.fixture
def recorder():
    return Recorder


@pytest.fixture
def line_to():
    return Line


@pytest.fixture
async def connect(tmp_path):
    """Starts a loopback server that plays the replies, and configures it as a provider."""
    async with AsyncExitStack() as stack:

        def start(*replies, api="openai-completions", name="local", provider=None, environ=None, api_key=None, **model):
            server = stack.enter_context(ScriptedModel([_as_reply(reply) for reply in replies]))
            config = {"baseUrl": server.url, "api": api, "apiKey": "$KEY", "models": [{"id": "m", **model}]}
            (tmp_path / "models.json").write_text(json.dumps({"providers": {name: config | (provider or {})}}))
            models = Models(tmp_path, {"KEY": API_KEY, **(environ or {})}, api_key)
            stack.callback(models.close)
            return Line(models, f"{name}/{model.get('id', 'm')}", server)

        yield start
