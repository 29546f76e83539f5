import json
import subprocess
import sys

import msgspec
import pytest

from pi_core.errors import UserError
from pi_core.providers import catalog
from pi_core.providers.config import ModelConfig
from pi_core.providers.listing import format_models
from pi_core.providers.models import NO_MODEL_HELP, Models

KEYS = {
    f"{name}_API_KEY": "a-key-value" for name in ("ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER", "GROQ", "DEEPSEEK")
}


def configured(folder, environ=KEYS, **providers):
    (folder / "models.json").write_text(json.dumps({"providers": providers}))
    return Models(folder, environ)


@pytest.mark.parametrize(
    ("pattern", "provider", "expected"),
    [
        ("anthropic/anything", None, ("anthropic", "anything", None)),
        ("gemini/anything:high", None, ("google", "anything", "high")),
        ("ollama/qwen3:8b", None, ("ollama", "qwen3:8b", None)),
        ("openrouter/openai/x:free:low", None, ("openrouter", "openai/x:free", "low")),
        ("openai/gpt-oss-20b", "groq", ("groq", "openai/gpt-oss-20b", None)),
        ("groq/xyz", "groq", ("groq", "xyz", None)),
        ("anthropic/sonnet", None, ("anthropic", "claude-sonnet-5-6", None)),
        ("Anthropic/ Sonnet-4:low", None, ("anthropic", "claude-sonnet-4-6", "low")),
        ("Haiku 4.5", "anthropic", ("anthropic", "claude-haiku-4-5", None)),
        ("openrouter/claude-opus", None, ("openrouter", "anthropic/claude-opus-5.6", None)),
        ("GPT-5.5", None, ("openai", "gpt-5.5", None)),
        ("openrouter/auto", None, ("openrouter", "auto", None)),
        (None, "deepseek", ("deepseek", "deepseek-v4-pro", None)),
    ],
)
def test_patterns(tmp_path, pattern, provider, expected):
    models = Models(tmp_path, KEYS)
    model, level = models.resolve(pattern, provider)
    assert (model.provider, model.id, level) == expected
    assert model in models.available()
    assert level is None or level in models.thinking_levels(model)


@pytest.mark.parametrize(
    ("pattern", "provider", "remedy"),
    [
        ("anthropic/x", None, "Set ANTHROPIC_API_KEY"),
        ("nowhere/x", None, "--list-models"),
        ("x", "nowhere", "Choose one of"),
        (None, "ollama", "ollama/MODEL"),
        ("no-url/x", None, "baseUrl"),
        ("other-api/x", None, "openai-completions"),
        ("login/x", None, "holds a password"),
    ],
)
def test_mistakes_name_their_remedy(tmp_path, pattern, provider, remedy):
    providers = {
        "no-url": {"api": "openai-completions"},
        "other-api": {"api": "pi-messages", "baseUrl": "http://127.0.0.1"},
        "login": {"api": "openai-completions", "baseUrl": "http://me:pw@127.0.0.1"},
    }
    with pytest.raises(UserError, match=remedy):
        configured(tmp_path, {}, **providers).resolve(pattern, provider)


def test_a_name_never_leads_away_from_the_provider_that_it_means(tmp_path):
    router = Models(tmp_path, {"OPENROUTER_API_KEY": "k", "HF_TOKEN": "k"})
    with pytest.raises(UserError, match=r"OPENAI_API_KEY.*write openrouter/openai/gpt-5\.5"):
        router.resolve("openai/gpt-5.5")
    with pytest.raises(UserError, match="Several providers"):
        router.resolve("gpt-5.5")
    assert not router.favour("anthropic/*") and not router.favour("anthropic/sonnet")
    assert router.resolve("qwen")[0].provider == "openrouter"
    office = {"baseUrl": "http://127.0.0.1", "api": "openai-completions", "models": [{"id": "a-coder"}]}
    assert configured(tmp_path, office=office).resolve("coder")[0].provider == "office"
    with pytest.raises(UserError, match="OFFICE_KEY"):
        configured(tmp_path, office=office | {"apiKey": "$OFFICE_KEY"}).resolve("coder")


def test_every_entry_of_the_catalogue_is_well_formed():
    for name in catalog.builtins():
        for model_id in catalog.models(name):
            assert msgspec.convert(catalog.model(name, model_id), ModelConfig)["contextWindow"] > 0


def test_a_run_reads_only_its_providers_models(tmp_path):
    catalog.models.cache_clear()
    assert Models(tmp_path, KEYS).first_usable().id == "claude-opus-5-5"
    assert catalog.models.cache_info().currsize == 1


def test_an_unknown_id_inherits_all_but_the_price_and_says_so(tmp_path):
    models = Models(tmp_path, KEYS)
    known, new = models.resolve(None, "anthropic")[0], models.resolve("anthropic/claude-next")[0]
    assert (new.context_window, new.max_tokens, new.input, new.reasoning) == (10**6, 128_000, known.input, True)
    assert (new.name, new.cost.unknown, bool(known.cost.unknown)) == ("claude-next", True, False)
    assert "claude-opus-5-5" in models.caveat(new) and models.caveat(known) is None
    assert models.thinking_levels(models.resolve("ollama/m", thinking="high")[0])[-1] == "high"


def test_a_router_has_no_price_and_a_free_model_has(tmp_path):
    models = Models(tmp_path, KEYS)
    assert models.resolve("openrouter/auto")[0].cost.unknown
    assert not models.resolve("openrouter/:free")[0].cost.unknown


@pytest.mark.anyio
@pytest.mark.parametrize(("fields", "unknown"), [({}, True), ({"cost": {"input": 0}}, False)])
async def test_a_reply_says_when_its_cost_is_unknown(connect, fields, unknown):
    reply = await connect({"text": "hi", "tokens": 5}, **fields).ask()
    assert ("unknown" in msgspec.to_builtins(reply.usage.cost)) == unknown


def test_an_account_id_is_filled_into_the_address(tmp_path):
    environ = {"CLOUDFLARE_API_KEY": "k"}
    with pytest.raises(UserError, match="CLOUDFLARE_ACCOUNT_ID"):
        Models(tmp_path, environ).resolve(None, "cloudflare-workers-ai")
    models = Models(tmp_path, environ | {"CLOUDFLARE_ACCOUNT_ID": "a1"})
    assert "/accounts/a1/" in models.resolve(None, "cloudflare-workers-ai")[0].base_url


@pytest.mark.anyio
async def test_an_extensions_provider_reads_no_key_and_is_used_only_by_name(connect, line_to):
    line = connect({"text": "hi"})
    config = {"baseUrl": line.server.url, "api": "openai-completions", "apiKey": "$KEY"}
    line.models.add_provider("theirs", config | {"models": [{"id": "zebra9", "headers": {"x-a": "!echo ran"}}]})
    await line_to(line.models, "theirs/zebra9").ask()
    assert (line.headers["authorization"], line.headers["x-a"]) == ("Bearer $KEY", "!echo ran")
    with pytest.raises(UserError, match="No model matches"):
        line.models.resolve("zebra9")
    for name in ("OpenAI", "gemini", "local", "theirs", "anthropic/x", "openai-codex"):
        with pytest.raises(UserError):
            line.models.add_provider(name, config)
    line.models.remove_provider("theirs")
    assert line.models.find("theirs", "zebra9") is None


def test_the_flags_key_stays_with_its_provider(tmp_path):
    models = Models(tmp_path, {}, "flag-key-value")
    with pytest.raises(UserError, match="--api-key needs --model"):
        models.first_usable()
    with pytest.raises(UserError, match="--api-key needs --model"):
        models.find("ollama", "from-a-session")
    models.resolve("groq/x")
    with pytest.raises(UserError, match="OPENAI_API_KEY"):
        models.resolve("openai/x")
    assert models.secrets() == ["flag-key-value"]
    with pytest.raises(UserError, match="Several providers"):
        Models(tmp_path, {}, "flag-key-value").resolve("sonnet")


def test_find_opens_no_script(tmp_path):
    script = tmp_path / "script.json"
    script.write_text('["hi"]')
    models = Models(tmp_path, {})
    assert models.find("replay", str(script)) is None
    model, _ = models.resolve(f"replay:{script}")
    assert models.find(model.provider, model.id) == model


def test_models_json_is_laid_over_the_table(tmp_path):
    overrides = {"claude-haiku-4-5": {"cost": {"input": 9}}}
    entries = [{"id": "painter", "type": "image"}]
    models = configured(
        tmp_path, anthropic={"baseUrl": "http://127.0.0.1/x?key=k", "modelOverrides": overrides, "models": entries}
    )
    model = models.find("anthropic", "claude-haiku-4-5")
    assert (model.base_url, model.cost.input, model.cost.output) == ("http://127.0.0.1/x", 9, 5)
    assert models.find("anthropic", "claude-haiku-4-5-20251001").context_window == 200_000
    assert "painter" not in [model.id for model in models.available()]


def test_models_json_as_people_save_it(tmp_path):
    text = '\ufeff{"providers": { // mine\r\n"p": {"baseUrl": "http://127.0.0.1", "api": "openai-completions",\r\n'
    (tmp_path / "models.json").write_bytes(f'{text} "models": [{{"id": "é, ]", "new": 1}},],}}}}}}\r\n'.encode())
    assert [model.id for model in Models(tmp_path, {}).available()] == ["é, ]"]
    with pytest.raises(UserError, match=r"models\.json.*contextWindow"):
        configured(tmp_path, p={"models": [{"id": "m", "contextWindow": "big"}]})


def test_listing(tmp_path):
    models = Models(tmp_path, KEYS).available()
    rows = [row.split() for row in format_models(models, "Haiku anthropic").splitlines()]
    assert ["anthropic", "claude-haiku-4-5", "200K", "64K", "yes", "yes"] in rows
    assert "No listed model" in format_models(models, "zzz")
    assert format_models([], "") == NO_MODEL_HELP


def test_choosing_a_model_imports_no_network_code(tmp_path):
    code = (
        "import pathlib, sys; from pi_core.providers.models import Models\n"
        "models = Models(pathlib.Path(), {}); models.resolve('ollama/m'); print('httptools' in sys.modules)\n"
        "models.warm_up(); print('httptools' in sys.modules, 'rich' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == [b"False", b"True", b"False"]


def test_a_script_in_an_unknown_users_home_is_a_clear_error(tmp_path):
    with pytest.raises(UserError, match="Cannot read ~no-such-user"):
        Models(tmp_path, {}).resolve("replay:~no-such-user/script.json")
