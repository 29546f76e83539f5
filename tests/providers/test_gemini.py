import pytest

from pi_core.messages import AssistantMessage, ImageContent, TextContent, ToolCall, ToolResultMessage, UserMessage
from pi_core.tool import ToolSpec
from vendors import SIGNATURE, gemini

pytestmark = pytest.mark.anyio
API = "google-generative-ai"
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "QUJD"}}


def reply(*calls):
    return {"raw": gemini(calls, "Words.").decode()}


@pytest.mark.parametrize("version", ["2.5", "3"])
async def test_a_call_goes_back_with_its_signature_and_result(connect, version):
    line = connect(reply({"path": "a"}), reply(), api=API, id=f"gemini-{version}-pro", input=["text", "image"])
    first = await line.ask()
    assert (first.stop_reason, first.usage.input, first.usage.output, first.usage.reasoning) == ("toolUse", 400, 50, 20)
    result = ToolResultMessage("c0", "read", [TextContent("No."), ImageContent("QUJD", "image/png")], is_error=True)
    await line.ask(UserMessage("hi"), first, result)
    said, *heard = line.body["contents"][1:]
    named = {"name": "read", "id": "c0"} if version == "3" else {"name": "read"}
    assert said["parts"] == [
        {"text": "Hm.", "thought": True},
        {"text": "Words."},
        {"functionCall": named | {"args": {"path": "a"}}, "thoughtSignature": SIGNATURE},
    ]
    response = named | {"response": {"error": "No."}}
    assert [turn["parts"] for turn in heard] == (
        [[{"functionResponse": response | {"parts": [IMAGE]}}]]
        if version == "3"
        else [[{"functionResponse": response}], [{"text": "The images from those results:"}, IMAGE]]
    )
    assert "x-goog-api-key" in line.headers and "authorization" not in line.headers


async def test_a_signed_part_without_words_goes_back(connect):
    parts = [{"functionCall": {"name": "f"}}, {"text": "", "thoughtSignature": SIGNATURE}]
    line = connect([{"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}], reply(), api=API)
    await line.ask(UserMessage("hi"), await line.ask())
    assert line.body["contents"][1]["parts"][1] == parts[1]


@pytest.mark.parametrize(
    ("model", "level", "budgets", "expected"),
    [
        ("gemini-3-pro", "low", {}, {"includeThoughts": True, "thinkingLevel": "LOW"}),
        ("gemini-2.5-pro", "high", {}, {"includeThoughts": True, "thinkingBudget": 32768}),
        ("gemini-2.5-pro", "high", {"high": 99}, {"includeThoughts": True, "thinkingBudget": 99}),
        ("gemini-2.5-flash", "off", {}, {"thinkingBudget": 0}),
    ],
)
async def test_thinking(connect, model, level, budgets, expected):
    line = connect(reply(), api=API, id=model, reasoning=True)
    await line.ask(thinking_level=level, thinking_budgets=budgets)
    assert line.body["generationConfig"]["thinkingConfig"] == expected


async def test_a_constant_is_declared_as_an_enum(connect):
    line = connect(reply(), api=API)
    await line.ask(tools=[ToolSpec("f", "F.", {"properties": {"const": {"const": "a", "default": {"const": 1}}}})])
    schema = line.body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]
    assert schema["properties"] == {"const": {"enum": ["a"], "default": {"const": 1}}}


@pytest.mark.parametrize(
    ("event", "words", "retried"),
    [
        ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED_FUNCTION_CALL", True),
        ({"candidates": [{"finishReason": "RECITATION"}]}, "content filter", False),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "content filter", False),
        ({"candidates": [{"content": {"parts": [{"functionCall": {"name": "f"}}]}}]}, "ended the stream", True),
        ({"error": {"code": 503, "message": "Overloaded."}}, "503 Overloaded.", True),
    ],
)
async def test_endings(connect, event, words, retried):
    line = connect([event], api=API)
    error = await line.fail()
    assert (words in str(error), error.retryable, line.reply.tool_calls) == (True, retried, [])


async def test_googles_ways_to_refuse(connect):
    quota = '{"error": {"message": "Quota.", "details": [{"retryDelay": "17s"}]}}'
    line = connect({"status": 400, "error": "API key not valid."}, {"status": 429, "raw": quota}, api=API)
    assert "Check the API key" in str(await line.fail())
    assert (await line.fail()).retry_after == 17


async def test_another_models_first_call_gets_the_documented_stand_in(connect):
    line = connect(reply(), name="google", api=API, id="gemini-3-pro")
    await line.ask(UserMessage("hi"), AssistantMessage([ToolCall("a", "f", {}, "theirs"), ToolCall("b", "f", {})]))
    signatures = [part.get("thoughtSignature") for part in line.body["contents"][1]["parts"]]
    assert signatures == ["skip_thought_signature_validator", None]
