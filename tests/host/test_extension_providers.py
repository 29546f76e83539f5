"""Providers that extensions register."""

import pytest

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
    (rig.agent / "settings.json").write_text('{"defaultProvider": "acme", "defaultModel": "x"}')
    status, _, errors = rig.cli("-p", "hi")
    assert status == 1 and f"endpoint:{rig.model.url}" in errors and not rig.model.requests
    assert rig.cli(*granted(rig), "-p", "hi")[:2] == (0, "hello\n")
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
