"""Providers that extensions register."""

import asyncio

import pytest

from faults.puppets import Host, Puppet
from pi_core.messages import text_of
from rig import API_KEY, Rpc

SOURCE = """
def setup(pi):
    pi.register_provider({name!r}, base_url={url!r}, api_key={key!r}, models=[{{"id": "x", **{more!r}}}])
"""


def offer(rig, name="acme", key="its-own", file="mine.py", project=False, **more):
    rig.extension(file, SOURCE.format(name=name, url=rig.model.url, key=key, more=more), project=project)


def granted(rig):
    return "--grant", f"mine=endpoint:{rig.model.url}"


@pytest.mark.parametrize("key", ["its-own", "$SCRIPTED_KEY", "!echo ran"])
def test_a_provider_needs_its_address_granted_and_gets_only_its_own_key(make_rig, key):
    rig = make_rig({"text": ["hello"]})
    offer(rig, key=key)
    status, _, errors = rig.cli("--model", "acme/x", "-p", "hi")
    assert status == 1 and f"endpoint:{rig.model.url}" in errors and not rig.model.requests
    assert rig.cli("--model", "acme/x", *granted(rig), "-p", "hi")[:2] == (0, "hello\n")
    assert [headers["authorization"] for headers, _ in rig.model.requests] == [f"Bearer {key}"] and API_KEY not in str(
        rig.model.requests
    )


@pytest.mark.parametrize(
    ("name", "more", "words"),
    [
        ("scripted", {}, "already a provider"),
        ("Anthropic", {}, "already a provider"),
        ("acme", {"baseUrl": "http://127.0.0.1:9/v1"}, "endpoint:http://127.0.0.1:9/v1"),
        ("acme", {"api": "google-vertex"}, "Use one of"),
        ("acme", {"contextWindow": "large"}, "models.json"),
    ],
)
def test_what_it_may_not_offer(rig, name, more, words):
    offer(rig, name, **more)
    rpc = Rpc(rig, *granted(rig))
    models = rpc.call({"type": "get_available_models"})["data"]["models"]
    assert "x" not in [model["id"] for model in models]
    assert words in rpc.until(lambda record: record["type"] == "extension_error")["error"]


def test_a_saved_default_waits_for_it_and_is_not_swapped_when_it_goes(make_rig):
    rig = make_rig({"text": ["hello"]})
    offer(rig)
    (rig.agent / "settings.json").write_text('{"defaultProvider": "acme", "defaultModel": "x"}')
    rig.command = rig.command[:1]
    rig.extension("again.py", "def setup(pi): pi.command('again')(lambda args, ctx: ctx.reload())")
    rpc = Rpc(rig, *granted(rig))
    assert rpc.call({"type": "get_state"})["data"]["model"]["provider"] == "acme"
    rig.extension("mine.py", "def setup(pi): pass")
    rpc.call({"type": "prompt", "message": "/again"})
    assert "acme/x cannot be used" in rpc.call({"type": "prompt", "message": "hi"})["error"]
    assert not rig.model.requests


class Answering(Puppet):
    """Gives the model's replies itself: `host.reply`, or with None a reply that never ends."""

    def answer(self, name, call):
        if name == "Load":
            provider = {"name": "own", "api": "its-own", "models": [{"id": "x"}], "streams": True}
            self.send("Register", {"providers": [provider]})
        elif name == "StreamModel":
            self.host.asked = call
            for kind, index in (("start", 0), ("delta", 0), ("delta", 7), ("start", 0)):
                update = {"type": f"text_{kind}", "contentIndex": index} | ({"delta": "Hel"} if kind == "delta" else {})
                self.send("ModelUpdate", {"stream": call["stream"], "update": update})
            return self.host.reply or asyncio.Event().wait()


@pytest.mark.parametrize(
    ("reply", "stop_reason", "text"),
    [
        ({"content": [{"type": "text", "text": "Hello"}], "provider": "anthropic"}, "stop", "Hello"),
        ({"content": [], "stopReason": "error", "errorMessage": "401 No such account"}, "error", "Hel"),
        (None, "aborted", "Hel"),
    ],
)
def test_an_extension_can_give_the_replies_itself(reply, stop_reason, text):
    with Host(Answering) as host:
        agent, host.reply, updates = host.agent, reply and {"role": "assistant", **reply}, []
        agent.subscribe(lambda e: e.type == "message_update" and updates.append(e.assistant_message_event.type))
        host.start(agent.set_model, agent.models.find("own", "x"))
        host.start(agent.submit, "hi")
        host.act(agent.abort)
        host.until(lambda: agent.idle)
        stored = agent.session.messages[-1]
        assert (stored.stop_reason, text_of(stored.content), stored.provider) == (stop_reason, text, "own")
        assert updates == ["text_start", "text_delta"] and text_of(agent.session.messages[0].content) == "hi"
        assert len(host.asked["messages"]) == 1 and host.asked["tools"][0]["name"] == "probe"


def test_giving_replies_needs_the_powers_of_a_model():
    with Host(Answering, own=(), project=["a"], grants=["a=steer"]) as host:
        assert not host.agent.models.find("own", "x") and "rewrite" in host.ui.notices[0]
