"""Opt-in: Pi and pi-sandbox hold the same conversation with a recording server, and must send the same requests.

PI_SANDBOX_TEST_PI is Pi's command. `comparable` removes the differences that docs/providers.md lists, and no others.
"""

import base64
import io
import json
import os
from typing import NamedTuple

import pytest
from PIL import Image

from rig import COMMAND, Rig, Rpc, write
from vendors import Vendors, on_loopback_only, refused_hosts

PI = os.environ.get("PI_SANDBOX_TEST_PI")
pytestmark = pytest.mark.skipif(not PI, reason="set PI_SANDBOX_TEST_PI")
KEY, SECRET = "sk-compared-key", "compared-aws-secret"
LONG_CACHE = {"PI_CACHE_RETENTION": "long"}
BUDGETS = {"thinkingBudgets": {"high": 5000, "low": 1500}}

MODELS = """
anthropic/claude-opus-5-6 anthropic/claude-fable-5-2 anthropic/claude-sonnet-5 anthropic/claude-opus-4-8
anthropic/claude-sonnet-4-6 anthropic/claude-haiku-4-5
openai/gpt-6.3-astra openai/gpt-6.1-terra openai/gpt-5.5 openai/gpt-5.4-mini openai/gpt-4.1
google/gemini-4-argon google/gemini-3.8-flash google/gemini-2.5-pro google/gemini-2.5-flash google/gemma-4-31b-it
google-vertex/gemini-3.8-flash google-vertex/gemini-3.1-pro-preview
azure/gpt-6.3-astra azure/gpt-4o-mini azure/deepseek-v4-pro
amazon-bedrock/us.anthropic.claude-sonnet-5-5 amazon-bedrock/us.anthropic.claude-sonnet-4-6
amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0 amazon-bedrock/us.openai.gpt-6-sol
amazon-bedrock/openai.gpt-oss-120b-1:0 amazon-bedrock/us.moonshotai.kimi-k3.1 amazon-bedrock/us.amazon.nova-pro-v1:0
openrouter/anthropic/claude-sonnet-5.6 openrouter/anthropic/claude-sonnet-5.5:batch openrouter/moonshotai/kimi-k2.6
openrouter/openai/gpt-6.3-astra
deepseek/deepseek-v4-pro deepseek/deepseek-flash groq/openai/gpt-oss-120b cerebras/qwen-3.8-27b xai/grok-4.7
zai/glm-5.4 together/zai-org/GLM-5.3-Flash moonshotai/kimi-k3.1-pro-highspeed baseten/zai-org/GLM-5.2
qwen-token-plan/qwen4-max minimax/MiniMax-M3 huggingface/zai-org/GLM-5.3-Flash nvidia/z-ai/glm-5.3-flash
fireworks/accounts/fireworks/routers/qwen4-max-spot fireworks/accounts/fireworks/routers/glm-latest
vercel-ai-gateway/zai/glm-5v-turbo opencode/gpt-5.5 opencode-go/step-5 meta/muse-wonder-1.0
mistral/mistral-medium-latest mistral/mistral-large-4 xai/grok-4.3
"""


class Case(NamedTuple):
    model: str
    env: dict = {}
    settings: dict = {}
    compat: dict | None = None
    api: str = "openai-completions"


def switches(api="openai-completions", env=None, **compat):
    return Case("own/m", env or {}, BUDGETS, compat, api)


TEMPLATE = {"a": 1, "on": {"$var": "thinking.enabled"}, "most": {"$var": "thinking.budget"}}
TEMPLATE["effort"] = {"$var": "thinking.effort", "omitWhenOff": True}
CASES = {name: Case(name) for name in MODELS.split()} | {
    "long cache, Messages": Case("anthropic/claude-haiku-4-5", LONG_CACHE, BUDGETS),
    "long cache, Responses": Case("openai/gpt-5.5", LONG_CACHE),
    "long cache, newer Responses": Case("openai/gpt-6.3-astra", LONG_CACHE),
    "long cache, Bedrock": Case("amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", LONG_CACHE, BUDGETS),
    "long cache, Chat Completions": switches(env=LONG_CACHE, cacheControlFormat="anthropic"),
    "budgets, Gemini": Case("google/gemini-2.5-flash", settings=BUDGETS),
    "deployment": Case("azure/gpt-5.5", {"AZURE_OPENAI_DEPLOYMENT_NAME_MAP": "x=y, gpt-5.5=ours"}),
    "signed, GovCloud": Case(
        "amazon-bedrock/us.anthropic.claude-sonnet-5-5",
        {"AWS_ACCESS_KEY_ID": "AKIDCOMPARED", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-gov-west-1"},
    ),
    "signed, with a session": Case(
        "amazon-bedrock/us.amazon.nova-pro-v1:0",
        {"AWS_ACCESS_KEY_ID": "ASIACOMPARED", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": "compared-session"},
    ),
    "plain Chat Completions": switches(),
    "chat template": switches(
        thinkingFormat="chat-template", chatTemplateKwargs=TEMPLATE, supportsThinkingTokenBudget=True, vllmPriority=0
    ),
    "string thinking": switches(thinkingFormat="string-thinking", vercelGatewayRouting={"only": ["a"]}),
    "qwen template": switches(thinkingFormat="qwen-chat-template", thinkingTokenBudgetField="thinking_budget_tokens"),
    "strict about order": switches(
        requiresAssistantAfterToolResult=True, requiresToolResultName=True, maxTokensField="max_tokens"
    ),
    "session headers": switches(
        sendSessionAffinityHeaders=True, promptCacheKeyMode="enabled", supportsDeveloperRole=True, supportsStore=True
    ),
    "plain Responses": switches("openai-responses", supportsMaxOutputTokens=False, promptCacheKeyMode="disabled"),
    "plain Messages": switches("anthropic-messages", supportsEagerToolInputStreaming=False),
}


def converse(command, case):
    """What was sent to the model under test, and what its replies were counted as."""
    provider, model = case.model.split("/", 1)
    picture = io.BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    with (
        Rig(command, [{"text": "Looking.", "calls": [["read", {"path": "text"}]]}, {"text": "Done."}]) as rig,
        Vendors(["text", "missing", "picture.png"], provider) as server,
    ):
        (rig.project / "picture.png").write_bytes(picture.getvalue())
        write(rig.project / "text", "Text.")
        config = json.loads((rig.agent / "models.json").read_text())
        entry = config["providers"][provider] = {"baseUrl": server.url}
        if "AWS_ACCESS_KEY_ID" not in case.env:
            entry["apiKey"] = KEY
        if case.compat is not None:
            models = [{"id": model, "reasoning": True, "input": ["text", "image"]}]
            entry |= {"api": case.api, "compat": case.compat, "models": models}
        write(rig.agent / "models.json", json.dumps(config))
        write(rig.agent / "settings.json", json.dumps({"retry": {"enabled": False}} | case.settings))
        rig.env |= on_loopback_only(rig.root, server) | case.env | {"AWS_BEDROCK_FORCE_HTTP1": "1"}
        rpc = Rpc(rig, "--tools", "read", "--system-prompt", "Be brief.")
        image = {"type": "image", "data": base64.b64encode(picture.getvalue()).decode(), "mimeType": "image/png"}
        for names, level, images in (
            ((provider, model), "high", [image]),
            ((provider, model), "low", []),
            (("scripted", "m"), "off", []),
            ((provider, model), "off", []),
        ):
            chosen = rpc.call({"type": "set_model", "provider": names[0], "modelId": names[1]}, timeout=60)
            assert chosen["success"], chosen
            rpc.call({"type": "set_thinking_level", "level": level})
            rpc.call({"type": "prompt", "message": "Go.", "images": images}, timeout=60)
        state = rpc.call({"type": "get_state"})["data"]
        history = rpc.call({"type": "get_messages"})["data"]["messages"]
        rpc.close()
        assert refused_hosts(rig.root) == []
    replies = [message for message in history if message["role"] == "assistant"]
    assert [reply.get("errorMessage") for reply in replies] == [None] * 6
    if "AWS_ACCESS_KEY_ID" in case.env:
        assert all(request.is_signed_with(SECRET) for request in server.requests)
    return [comparable(request, state, case) for request in server.requests], [counted(reply) for reply in replies]


def counted(reply):
    usage = reply["usage"]
    tokens = [usage[name] for name in ("input", "output", "cacheRead", "cacheWrite")]
    return reply["stopReason"], [block["type"] for block in reply["content"]], tokens, f"${usage['cost']['total']:.9f}"


# What HTTP and each client library add, and what names the client.
CLIENT_HEADERS = (
    *("host", "accept", "connection", "content-", "user-agent", "sec-fetch", "x-stainless", "x-goog-api-client"),
    *("amz-sdk", "x-amz-user", "x-amz-date", "x-amz-content", "anthropic-dangerous", "http-referer", "x-title"),
    *("x-openrouter", "x-billing", "x-opencode-client"),
)
UNUSED_BETAS = ("inline-tools", "server-side-fallback")
SAID = {"Go.", "Hm.", "Looking.", "Done.", "Text.", ""}
TEXTS = ("text", "content", "output", "error", "description")
SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "inputSchema")
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens", "maxOutputTokens")
SERVERS_IDS = ("call0", "toolu", "fc_", "msg_", "rs_")
IDS = ("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")


def comparable(request, state, case):
    session = state["sessionId"]
    body = json.loads(request.raw.replace(session.encode(), b"SESSION"))
    headers = {
        name: value.replace(session, "SESSION")
        for name, value in request.headers.items()
        if not name.startswith(CLIENT_HEADERS)
    }
    if betas := [
        beta for beta in headers.pop("anthropic-beta", "").split(",") if beta and not beta.startswith(UNUSED_BETAS)
    ]:
        headers["anthropic-beta"] = sorted(betas)
    if headers.get("authorization", "").startswith("AWS4"):
        headers["authorization"] = headers["authorization"].partition(",")[0].split("/")[2:]
    # Each estimates in its own way how much of the window is left.
    for holder in (body, body.get("inferenceConfig", {}), body.get("generationConfig", {})):
        for name in LIMITS:
            if 0 < state["model"]["contextWindow"] - holder.get(name, 0) < 10_000:
                holder[name] = "THE REST"
    # The server may not choose another model.
    body.pop("fallbacks", None)
    # Tools are declared in `tools`, and not in the conversation.
    if body.get("input", [{}])[0].get("type") == "additional_tools":
        body["tools"] = body["input"].pop(0)["tools"]
    # A changed system prompt replaces the first, and is not added to the conversation.
    history = body.get("messages") or body.get("input") or []
    for index in reversed(range(1, len(history))):
        if history[index].get("role") not in ("system", "developer") or not history[index]["content"]:
            continue
        if "cache_control" in (block := history.pop(index)["content"][-1]):
            history[index - 1]["content"][-1]["cache_control"] = block["cache_control"]
    if "tools" in body:
        body["tools"] = [tool for tool in body["tools"] if not tool.get("defer_loading")]
    # Gemini's own API is told that a call is another model's.
    for turn in body.get("contents", []):
        for part in turn["parts"]:
            if part.get("thoughtSignature") == "skip_thought_signature_validator":
                del part["thoughtSignature"]
    # Mistral's defaults are not spelled out.
    for message in body["messages"] if case.model.startswith("mistral/") else []:
        message.pop("prefix", None)
        for call in message.get("tool_calls", []):
            call.pop("index", None)
    # Tools are not strict.
    if "contents" in body:
        body.pop("toolConfig", None)
    # `store` goes only to a Chat Completions server that is known to take it.
    if "messages" in body and "supportsStore" not in (case.compat or {}):
        body.pop("store", None)
    for item in body.get("input", []):
        # Another model's reply gets no made-up id.
        if item.get("id", "").startswith("msg_pi_"):
            item["content"] = item["content"][0]["text"]
            del item["id"], item["status"]
    return {"path": request.path.removesuffix("?beta=true"), "headers": headers, "body": plain(body, None, {})}


def plain(value, key, ids):
    """Without our own wording, and with equal forms made one."""
    if key in SCHEMAS:
        return "SCHEMA"
    if isinstance(value, dict):
        return {name: plain(item, name, ids) for name, item in sorted(value.items()) if name != "strict"}
    if key == "content" and isinstance(value, str) and value:
        value = [{"type": "text", "text": value}]
    if isinstance(value, list):
        return [plain(item, None, ids) for item in value]
    if key in IDS and not value.startswith(SERVERS_IDS):
        return ids.setdefault(value, len(ids))
    return "WORDS" if key in TEXTS and value and value not in SAID else value


def flat(value, path=""):
    """A line for each value, so that a failure shows only what differs."""
    if not (value and isinstance(value, dict | list)):
        return {f"{path} = {value!r}"}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {line for key, item in items for line in flat(item, f"{path}/{key}")}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_requests_and_costs_agree(case):
    ours, pis = (flat(list(converse(command, case))) for command in (COMMAND, PI))
    assert not ours ^ pis, "\n".join(sorted(f"{line}  ({'ours' if line in ours else 'Pi'})" for line in ours ^ pis))
