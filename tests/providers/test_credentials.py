import json
import os

import pytest
from msgspec.structs import replace

from pi_core.providers.models import Models
from rig import API_KEY
from scripted_model import ScriptedModel

pytestmark = pytest.mark.anyio
PATH = {"PATH": os.environ["PATH"]}


async def test_extensions_neither_see_nor_change_credentials(connect, recorder):
    configured = {"headers": {"X-Gate": "$GATE", "User-Agent": "$USER"}}
    line = connect(provider=configured, environ={"GATE": "gate-secret", "USER": "me"})
    names = (
        "Authorization x-api-key api_key X-GATE x_gate Host Content-Length Transfer-Encoding Cookie X-Forwarded-Host"
    )
    forged = dict.fromkeys([*names.split(), "content-type", "user-agent", "Proxy-Authorization"], "forged")
    await line.ask(exchange=recorder(forged | {"X-Mark": "kept"}))
    assert line.exchange.offered == {"accept": "text/event-stream"}
    assert "forged" not in line.headers.values()
    assert [line.headers[name] for name in ("authorization", "x-gate", "x-mark")] == [
        f"Bearer {API_KEY}",
        "gate-secret",
        "kept",
    ]
    assert {"KEY", "GATE", "ANTHROPIC_API_KEY"} <= line.models.credential_variables()
    assert "USER" not in line.models.credential_variables()


async def test_a_header_cannot_carry_another(connect, recorder):
    line = connect()
    error = await line.fail(exchange=recorder({"x-mark": "a\r\nhost: b"}))
    assert "x-mark" in str(error) and not line.server.requests


async def test_the_payload_can_be_changed(connect, recorder):
    line = connect()
    await line.ask(exchange=recorder(edit_payload=lambda payload: payload | {"temperature": 0.25}))
    assert (line.body["temperature"], line.body["messages"][-1]["content"]) == (0.25, "hi")
    assert line.exchange.calls == ["headers", "payload", "response", "started"]


async def test_what_the_server_echoes_is_redacted(connect):
    headers = {"Set-Cookie": "session=1", "x-echo": f"Bearer {API_KEY}", "x-left": "7"}
    line = connect({"status": 401, "error": f"Bad key {API_KEY}\x1b[2J", "headers": headers})
    assert str(await line.fail()) == "401 Bad key [redacted]. Check the API key for local, which came from models.json."
    shown = line.exchange.response_headers
    assert (shown.get("set-cookie"), shown["x-echo"], shown["x-left"]) == (None, "Bearer [redacted]", "7")


async def test_a_key_goes_only_to_the_configured_address(connect):
    with ScriptedModel([]) as elsewhere:
        line = connect({"status": 307, "headers": {"location": elsewhere.url}})
        error = await line.fail(model=replace(line.model, base_url=elsewhere.url))
        assert "Redirects are not followed" in str(error)
        assert not elsewhere.requests


async def test_a_loopback_server_is_never_reached_through_a_proxy(connect):
    with ScriptedModel([]) as proxy:
        line = connect(environ={"HTTP_PROXY": proxy.url})
        await line.ask()
        assert (len(line.server.requests), len(proxy.requests)) == (1, 0)


async def test_another_server_is(connect):
    with ScriptedModel([]) as proxy:
        # This spelling of loopback is not exempt, and is still our own server should the proxy be skipped.
        address = {"baseUrl": proxy.url.replace("127.0.0.1", "127.1")}
        await connect(provider=address, environ={"http_proxy": proxy.url.replace("//", "//me:pw@")}).ask()
        assert proxy.requests[0][0]["proxy-authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("value", "key"),
    [("literal", "literal"), ("${A}-$A", "x-x"), ("$$A", "$A"), ("$!a", "!a"), ("!echo from-$A", "from-x")],
)
async def test_forms_of_a_key(connect, value, key):
    line = connect(provider={"apiKey": value}, environ={"A": "x"} | PATH)
    await line.ask()
    assert line.headers["authorization"] == f"Bearer {key}"


async def test_the_flag_beats_auth_json_which_beats_models_json(connect, tmp_path):
    stored = {"local": {"type": "api_key", "key": "!echo ran >> count; echo stored-secret"}, "x": {"type": "oauth"}}
    (tmp_path / "auth.json").write_text(json.dumps(stored))
    line = connect(environ=PATH)
    assert line.models.find("local", "m") and line.models.available() and not (tmp_path / "count").exists()
    for _ in range(2):
        await line.ask()
    assert (line.headers["authorization"], (tmp_path / "count").read_text()) == ("Bearer stored-secret", "ran\n")
    assert "stored-secret" in line.models.secrets()
    line = connect(api_key="!as$typed")
    await line.ask()
    assert line.headers["authorization"] == "Bearer !as$typed"


@pytest.mark.parametrize(
    ("value", "cause"), [("!exit 3", "status 3"), ("!true", "printed nothing"), ("two\nlines-of-key", "line break")]
)
async def test_a_bad_key_is_explained_and_not_shown(connect, value, cause):
    error = await connect(provider={"apiKey": value}, environ=PATH).fail()
    assert cause in str(error) and "lines-of-key" not in str(error)


@pytest.mark.parametrize(
    ("key", "sent"),
    [({}, {"authorization": "Bearer gateway-token"}), ({"ANTHROPIC_API_KEY": "key"}, {"x-api-key": "key"})],
)
async def test_a_gateways_token_goes_as_a_bearer(connect, key, sent):
    environ = {"ANTHROPIC_AUTH_TOKEN": "gateway-token", **key}
    refusal = {"status": 401}
    line = connect(refusal, api="anthropic-messages", name="anthropic", provider={"apiKey": ""}, environ=environ)
    assert f"came from ${next(iter(key or environ))}." in str(await line.fail())
    assert {name: value for name, value in line.headers.items() if name in ("authorization", "x-api-key")} == sent
    assert "gateway-token" in line.models.secrets()


async def test_an_extensions_provider_cannot_choose_what_is_hidden_from_the_audit_log(connect, line_to):
    line = connect()
    config = {"baseUrl": line.server.url, "api": "openai-completions", "apiKey": "its.host.test"}
    line.models.add_provider("acme", config | {"models": [{"id": "x"}]})
    await line_to(line.models, "acme/x").ask()
    assert line.headers["authorization"] == "Bearer its.host.test" and line.models.secrets() == [API_KEY]


def test_every_address_that_a_key_goes_to_is_known(tmp_path):
    overridden = {"openai": {"modelOverrides": {"gpt-4o": {"baseUrl": "http://localhost:5001/v1"}}}}
    (tmp_path / "models.json").write_text(json.dumps({"providers": overridden}))
    environ = dict.fromkeys(("AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_CLOUD_API_KEY"), API_KEY)
    for port, name in enumerate(("AZURE_OPENAI_BASE_URL", "AWS_ENDPOINT_URL", "GOOGLE_VERTEX_BASE_URL"), 5002):
        environ[name] = f"http://localhost:{port}"
    urls = " ".join(Models(tmp_path, environ).base_urls())
    assert not [port for port in range(5001, 5005) if f"localhost:{port}" not in urls]
