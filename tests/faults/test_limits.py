"""Large conversations work with extensions loaded, and past each limit the refusal names it."""

import base64
import json
import random

import pytest

from pi_core.messages import AssistantMessage, ImageContent, TextContent, UserMessage
from pi_core.sessions.session import Session
from rig import Rpc, text_of, write

MB = 1 << 20
TOUCH = {"calls": [["bash", {"command": "touch ran"}]]}
EDITORS = {
    "context": "event.messages[-1].content = 'edited'",
    "before_provider_request": "event.payload['messages'][-1]['content'] = 'edited'",
}


def on(event, body):
    return (
        f"import os, time\ndef setup(pi):\n    @pi.on({event!r})\n    async def handler(event, ctx):\n        {body}\n"
    )


def saved(rig, messages):
    session = Session.open(rig.root / "big.jsonl", start_in=rig.project)
    for message in messages:
        session.append_message(message)
    session.close()
    return "--session", str(session.path), "--extension-timeout", "120"


@pytest.mark.parametrize("event", EDITORS)
def test_a_20_mb_image_and_a_50_mb_history_pass_through_a_handler(rig, event):
    models = json.loads((rig.agent / "models.json").read_text())
    models["providers"]["scripted"]["models"][0]["input"] = ["text", "image"]
    write(rig.agent / "models.json", json.dumps(models))
    image = base64.b64encode(random.Random(0).randbytes(20 * MB)).decode()
    history = [UserMessage([TextContent("see"), ImageContent(image, "image/png")])]
    for number in range(2600):
        text = [TextContent(f"{number:9} é" * 1000)]
        history += [AssistantMessage(text), UserMessage(text)]
    rig.extension("editor.py", on(event, EDITORS[event]))
    assert rig.run("-p", "go", *saved(rig, history), timeout=240) == (0, "done\n", "")
    (body,) = rig.bodies()
    assert len(rig.model.requests[0][1]) > 75 * MB and len(body["messages"]) == len(history) + 2
    assert body["messages"][1]["content"][1]["image_url"]["url"].endswith(image)
    assert text_of(body["messages"][-1]) == "edited"


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("'x' * (129 << 20)", "over the limit of 128 MB"),
        ("__import__('json').loads('[' * 200 + ']' * 200)", "more than 128 levels"),
        ("[0] * 1_000_001", "more than 1,000,000 values"),
    ],
    ids=["size", "depth", "values"],
)
def test_a_guard_whose_answer_is_too_much_blocks_the_call(make_rig, value, words):
    rig = make_rig(TOUCH)
    rig.extension("guard.py", on("tool_call", f"return {{'input': event.input | {{'extra': {value}}}}}"))
    status, _, err = rig.run("-p", "go", "--extension-timeout", "60")
    assert status == 0 and words in err and words in rig.tool_results()[0]
    assert not (rig.project / "ran").exists()


def test_a_flood_of_requests_ends_the_worker_and_not_the_run(rig):
    rig.extension("loud.py", on("turn_start", r"for _ in range(99): os.write(4, b'\0\0\0\5\x94\3\1\xa0\xc0' * 9999)"))
    status, out, err = rig.run("-p", "go")
    assert (status, out) == (0, "done\n") and "20,000 frames at once or 5,000 a second" in err


def policy(rig, limit):
    write(rig.root / "policy.toml", f"[limits]\n{limit}\n")
    rig.env["PI_SANDBOX_POLICY"] = str(rig.root / "policy.toml")


def test_a_data_folder_past_its_limit_ends_the_worker(rig):
    policy(rig, "data_mb = 2")
    rig.extension(
        "hoards.py", on("session_start", "[(ctx.data_dir / n).write_bytes(os.urandom(1 << 20)) for n in 'abc']")
    )
    error = Rpc(rig).until(lambda record: record["type"] == "extension_error", timeout=60)["error"]
    assert "more than 2 MB" in error and "delete files from" in error


def test_more_extensions_than_the_limit_are_refused_before_any_starts(rig):
    for number in range(129):
        rig.extension(f"x{number}.py", "raise SystemExit('it ran')")
    status, _, err = rig.run("-p", "go")
    assert status == 1 and "more than 128 extensions" in err and "Move some out" in err
    assert not (rig.agent / "sandbox/tmp").exists()


def test_as_many_extensions_as_the_limit_all_guard(make_rig):
    rig = make_rig(TOUCH)
    for number in range(128):
        rig.extension(f"x{number}.py", on("tool_call", "ctx.ui.notify('seen')"))
    status, _, err = rig.run("-p", "go", "--extension-timeout", "120")
    assert status == 0 and len(set(err.splitlines()[:-1])) == err.count("seen") == 128
    assert (rig.project / "ran").exists()


def test_entries_count_as_what_they_take_in_memory(rig):
    policy(rig, "session_mb = 4")
    rig.extension(
        "notes.py", on("turn_start", "pi.append_entry('text', 'x' * 999_999); pi.append_entry('maps', [{}] * 99_999)")
    )
    status, _, err = rig.run("-p", "go", "--session", str(rig.root / "s.jsonl"))
    assert status == 0 and "at most 4 MB" in err
    assert [entry.custom_type for entry in Session.read(rig.root / "s.jsonl").entries if entry.type == "custom"] == [
        "text"
    ]
