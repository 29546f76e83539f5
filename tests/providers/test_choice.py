"""A model that the user's files name, and that cannot be used, is never swapped for another provider's."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from pi_core.providers.choice import Asked, choose_model
from pi_core.providers.models import Models
from pi_core.settings import Settings
from rig import Rpc, write

OAUTH = {"type": "oauth", "access": "a", "refresh": "r", "expires": 1}
OFFICE = {"baseUrl": "http://127.0.0.1", "api": "openai-completions", "apiKey": "$OFFICE", "models": [{"id": "m"}]}


def start(folder, settings=None, auth=None, providers=None, session=None, environ=None, **asked):
    """With a key for Groq alone. Returns "provider/id:level", or why there is no model."""
    (folder / "auth.json").write_text(json.dumps(auth or {}))
    (folder / "models.json").write_text(json.dumps({"providers": providers or {}}))
    models = Models(folder, {"GROQ_API_KEY": "k"} if environ is None else environ)
    saved, ui = SimpleNamespace(model=session, thinking_level=None), SimpleNamespace(notify=lambda *_: None)
    model, level = choose_model(models, Asked(**asked), msgspec.convert(settings or {}, Settings), saved, ui)
    return f"{model.provider}/{model.id}:{level}" if model else models.why_none


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"settings": {"defaultProvider": "nowhere", "defaultModel": "m"}}, 'no provider "nowhere"'),
        ({"settings": {"defaultProvider": "anthropic"}}, "ANTHROPIC_API_KEY"),
        ({"settings": {"defaultProvider": "anthropic"}, "auth": {"anthropic": OAUTH}}, "only a subscription"),
        ({"settings": {"defaultProvider": "openai-codex", "defaultModel": "m"}}, "needs a subscription"),
        ({"settings": {"defaultProvider": "ollama"}}, "ollama/MODEL"),
        ({"settings": {"defaultModel": "no-such-model"}}, "No model matches"),
        ({"settings": {"defaultProvider": "openai", "enabledModels": ["groq/*"]}}, "OPENAI_API_KEY"),
        ({"settings": {"enabledModels": ["openai/*"]}}, "enabledModels"),
        ({"environ": {"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_BASE_URL": "http://127.0.0.1"}}, '"baseUrl"'),
        ({"models": ["anthropic/*"]}, "--models"),
        ({"session": ("anthropic", "m"), "settings": {"defaultProvider": "groq"}}, "session's model anthropic/m"),
        ({"session": ("replay", "script.json")}, "session's model"),
        ({"auth": {"anthropic": OAUTH}}, "only a subscription"),
        ({"auth": {"github-copilot": OAUTH}}, "only a subscription"),
        ({"auth": {"openai": {"type": "api_key", "key": "$GONE"}}}, "GONE"),
        ({"providers": {"office": OFFICE}}, "OFFICE"),
        ({"providers": {"office": OFFICE | {"apiKey": "k", "api": "pi-messages"}}}, "pi-messages"),
        ({"providers": {"anthropic": {"baseUrl": "http://127.0.0.1"}}}, "ANTHROPIC_API_KEY"),
    ],
)
def test_it_stops_and_says_why(tmp_path, given, cause):
    reason = start(tmp_path, **given)
    assert cause in reason and "Nothing is sent to another provider" in reason


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "groq/openai/gpt-oss-120b:medium"),
        ({"settings": {"defaultProvider": "ollama", "defaultModel": "x"}}, "ollama/x:medium"),
        ({"settings": {"defaultProvider": "nowhere"}, "model": "groq/oss-20b"}, "groq/openai/gpt-oss-20b:medium"),
        ({"settings": {"defaultProvider": "nowhere"}, "models": ["oss-20b:low"]}, "groq/openai/gpt-oss-20b:low"),
        ({"session": ("anthropic", "m"), "provider": "groq"}, "groq/openai/gpt-oss-120b:medium"),
        ({"session": ("groq", "m"), "settings": {"defaultProvider": "nowhere"}}, "groq/m:medium"),
        ({"auth": {"anthropic": OAUTH, "xai": {"type": "api_key", "key": "k"}}}, "xai/grok-4.7:medium"),
        ({"auth": {"groq": OAUTH}}, "groq/openai/gpt-oss-120b:medium"),
        ({"settings": {"modelThinkingLevels": {"groq/openai/gpt-oss-120b": "low"}}}, "groq/openai/gpt-oss-120b:low"),
        ({"environ": {"HF_TOKEN": "for-downloads"}}, "No model is set up"),
    ],
)
def test_what_can_be_used_is(tmp_path, given, expected):
    assert start(tmp_path, **given).startswith(expected)


def test_no_request_is_made_until_the_user_chooses(make_rig):
    rig = make_rig({"text": "answer"})
    (rig.agent / "settings.json").write_text('{"defaultProvider": "openai-codex", "defaultModel": "m"}')
    status, _, err = rig.cli("-p", "private")
    assert (status, rig.model.requests) == (1, []) and "openai-codex/m cannot be used" in err
    assert rig.cli("-p", "private", "--provider", "scripted")[:2] == (0, "answer\n")


def test_switching_to_a_session_whose_model_is_gone_sends_nothing(make_rig):
    rig = make_rig({"text": "first"}, {"text": "second"})
    assert rig.run("-p", "private")[0] == 0
    (path,) = rig.agent.rglob("*.jsonl")
    path.write_text(path.read_text().replace('"scripted"', '"gone"'))
    del rig.command[1:]
    rpc = Rpc(rig)
    assert rpc.call({"type": "switch_session", "sessionPath": str(path)})["success"]
    assert "session's model gone/m" in rpc.call({"type": "prompt", "message": "more"})["error"]
    assert rpc.call({"type": "set_model", "provider": "scripted", "modelId": "m"})["success"]
    assert (rpc.close(), len(rig.model.requests)) == (0, 1)


def test_a_trusted_project_that_asks_for_another_provider_gets_neither(make_rig):
    rig = make_rig({"text": "untrusted"}, {"text": "named"})
    write(rig.project / ".pi" / "settings.json", '{"defaultProvider": "office"}')
    status, _, err = rig.cli("-p", "private", "--approve")
    assert (status, rig.model.requests) == (1, []) and "ask for the provider office" in err
    assert rig.cli("-p", "private", "--no-approve")[:2] == (0, "untrusted\n")
    assert rig.run("-p", "private", "--approve")[:2] == (0, "named\n")


def test_each_model_brings_its_thinking_level(rig):
    providers = json.loads((rig.agent / "models.json").read_text())
    providers["providers"]["scripted"]["models"] = [{"id": name, "reasoning": True} for name in ("m", "deep", "other")]
    write(rig.agent / "models.json", json.dumps(providers))
    levels = {"scripted/m": "low", "scripted/deep": "high"}
    write(rig.agent / "settings.json", json.dumps({"modelThinkingLevels": levels, "defaultThinkingLevel": "minimal"}))
    rpc = Rpc(rig)
    for name, level in (("deep", "high"), ("m", "low"), ("other", "minimal")):
        since = len(rpc.records)
        rpc.send({"type": "set_model", "provider": "scripted", "modelId": name})
        rpc.until(lambda record: record.get("command") == "set_model", since)
        rpc.send({"type": "get_state"})
        assert rpc.until(lambda record: record.get("command") == "get_state", since)["data"]["thinkingLevel"] == level
