"""Pi's own examples, unchanged, each checked by its effect. Those that draw are in test_examples_drawn.py."""

import json
import re
import shutil
from pathlib import Path

import pytest

from rig import write
from typescript.support import call
from typescript.trial import EXAMPLES, MARKS, MODULES, TABLE

pytestmark = MARKS


def test_the_table_lists_every_example_and_each_that_works_has_a_test():
    assert set(TABLE) == {path.stem for path in EXAMPLES.iterdir() if path.name != "README.md"}
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_examples*.py"))
    tested = {name.replace("_", "-") for name in re.findall(r"def test_(\w+)\(trial\b", sources)}
    working = {name for name, (works, _) in TABLE.items() if works == "yes"}
    assert working <= tested
    assert len(working) >= 70


MEMBERS = {name: found[1] for name, (_, why) in TABLE.items() if (found := re.search(r": `((?:pi|ctx)\..+)`", why))}


@pytest.mark.parametrize("name", MEMBERS)
def test_what_is_not_supported_is_named(trial, name):
    assert re.search(f"{MEMBERS[name]} (is not supported|has no effect)", trial().run("-p", "go")[2])


def test_auto_commit_on_exit(trial):
    assert trial({"text": "Count to two"}).repository(dirty=True).run("-p", "go")[0] == 0
    assert (trial.git("log", "-1", "--format=%s"), trial.git("status", "-s")) == ("[pi] Count to two\n", "")


def test_bash_spawn_hook(trial):
    write(trial(call("bash", command="echo $PI_SPAWN_HOOK $GREETING")).rig.home / ".profile", "GREETING=hello\n")
    assert trial.rpc("--allow", "read:~/.profile").say("go").rig.tool_results() == ["1 hello\n"]


def test_bookmark(trial):
    trial().rpc().say("go", "/bookmark here", "/unbookmark").shown("Removed bookmark: here")


def test_claude_rules(trial):
    write(trial().project / ".claude/rules/deep/style.md", "Be brief.")
    assert ".claude/rules/deep/style.md" in trial.rpc().say("go").read_by_model()


def test_commands(trial):
    answers = [{"value": "/commands - List available slash commands"}, {"confirmed": True}]
    trial().rpc(answers=answers).say("/commands")
    assert trial.client.notices()[-1].endswith("commands.ts")


def test_confirm_destructive(trial):
    trial().rpc(answers=[{"confirmed": False}, {"confirmed": True}])
    assert [trial.send("new_session")["cancelled"] for _ in range(2)] == [True, False]


def test_custom_compaction(trial):
    trial({"text": "a"}, {"text": "b"}, {"text": "GIST"}).add_model("google", "gemini-2.5-flash").compactable()
    assert trial.rpc().say("one", "two").send("compact")["summary"] == "GIST"
    assert trial.rig.bodies()[-1]["model"] == "gemini-2.5-flash"
    assert "one" in trial.read_by_model()


def answers_as_anthropic(request):
    if request.path.endswith("direct_access"):
        return request.reply([b'{"token": "brief", "headers": {}}'])
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "from elsewhere"}
    events = {
        "message_start": {"message": {"id": "m", "content": [], "usage": {"input_tokens": 3, "output_tokens": 0}}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        "message_stop": {},
    }
    lines = [f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n" for kind, data in events.items()]
    request.reply(map(str.encode, lines), content_type="text/event-stream")


def converses(trial, provider, model):
    trial.rpc().send("set_model", provider=provider, modelId=model)
    assert trial.say("go").send("get_last_assistant_text")["text"] == "from elsewhere"
    assert trial.rig.bodies() == []


def test_custom_provider_anthropic(trial, serve):
    trial().reaching(server := serve(answers_as_anthropic)).rig.env["CUSTOM_ANTHROPIC_API_KEY"] = "its-own"
    for name in ("@anthropic-ai/sdk", "standardwebhooks"):
        if (MODULES / name).exists():
            shutil.copytree(MODULES / name, trial.folder / "node_modules" / name)
    converses(trial, "custom-anthropic", "claude-opus-4-5")
    assert server.requests[0][2]["x-api-key"] == "its-own"


def test_custom_provider_gitlab_duo(trial, serve):
    trial().reaching(server := serve(answers_as_anthropic)).rig.env["GITLAB_TOKEN"] = "its-own"
    converses(trial, "gitlab-duo", "claude-opus-4-8")
    assert [request[2]["authorization"] for request in server.requests] == ["Bearer its-own", "Bearer brief"]


def test_debug_provider(trial):
    entries = trial({"text": ["a", "b"]}).rpc().say("/debug-provider on", "go").send("get_entries")["entries"]
    events = next(entry for entry in entries if entry["type"] == "custom")["data"]["events"]
    assert [event["choices"][0]["delta"] for event in events] == [{"content": "a"}, {"content": "b"}, {}]


def test_dirty_repo_guard(trial):
    trial().repository(dirty=True).rpc(answers=[{"value": "No, let me commit first"}])
    assert trial.send("new_session")["cancelled"]
    trial.shown("1 uncommitted file")


def test_dynamic_resources(trial):
    trial().rpc().say("/dynamic")
    assert "<name>dynamic-resources</name>" in trial.read_by_model()
    assert (trial.folder / "dynamic.md").read_text().splitlines()[-1] in trial.read_by_model()


def test_dynamic_tools(trial):
    trial(call("echo_session", message="a"), call("later", message="b")).rpc().say("/add-echo-tool later", "go")
    assert trial.rig.tool_results() == ["[session] a", "[later] b"]


def test_event_bus(trial):
    trial().rpc().say("/emit ping").shown("Event from /emit command: ping")


def test_file_trigger(trial):
    trigger = Path("/tmp/agent-trigger.txt")
    trigger.touch(exist_ok=False)
    try:
        trial().rpc().shown("Watching")
        trigger.write_text("wake up")
        assert "External trigger: wake up" in trial.settled().read_by_model()
        assert trigger.read_text() == ""
    finally:
        trigger.unlink()


def test_git_checkpoint(trial):
    trial().repository(dirty=True).rpc().say("go")
    checkpoint = re.search(r"dangling commit (\w+)", trial.git("fsck"))[1]
    assert trial.git("show", f"{checkpoint}:a.txt") == "two\n"


def test_git_merge_and_resolve(trial):
    trial().repository(dirty=True).git("commit", "-am", "theirs")
    trial.git("remote", "add", "origin", ".")
    trial.git("fetch", "origin")
    trial.git("checkout", "-b", "ours", "HEAD~")
    trial.git("branch", "--set-upstream-to", "origin/trunk")
    write(trial.project / "a.txt", "three\n")
    trial.git("commit", "-am", "ours")
    trial.rpc().client.send({"type": "prompt", "message": "go"})
    trial.client.until(lambda record: "a.txt:1-5 (ours 2, theirs 4)" in json.dumps(record.get("message")))


def test_hello(trial):
    assert trial(call("hello", name="Pi")).rpc().say("go").rig.tool_results() == ["Hello, Pi!"]


def test_inline_bash(trial):
    assert "sum 42" in trial().rpc().say("sum !{echo $((40 + 2))}").read_by_model()


def test_input_transform(trial):
    trial().rpc().say("ping", "?quick why").shown("pong")
    assert len(trial.rig.bodies()) == 1
    assert "sentences: why" in trial.read_by_model()


def test_input_transform_streaming(trial):
    assert "a.txt | 2 +-" in trial().repository(dirty=True).rpc().say("review the diff").read_by_model()


def test_model_status(trial):
    trial().add_model("other", "big").rpc().send("set_model", provider="other", modelId="big")
    trial.shown("Model: other/big")
    assert trial.shown("🤖 big")["method"] == "setStatus"


def test_permission_gate(trial):
    dangerous = call("bash", command="rm -rf build")
    trial(dangerous, {"text": "a"}, dangerous).rpc(answers=[{"value": "No"}, {"value": "Yes"}])
    (build := trial.project / "build").mkdir()
    assert trial.say("go").rig.tool_results() == ["Blocked by user"]
    assert build.exists()
    trial.say("again")
    assert not build.exists()


def test_pirate(trial):
    assert "PIRATE MODE" not in trial().rpc().say("go").read_by_model()
    assert "PIRATE MODE" in trial.say("/pirate", "go").read_by_model()


def test_plan_mode(trial):
    trial(call("bash", command="touch made")).rpc("--plan").say("go")
    assert "command blocked" in trial.rig.tool_results()[0]
    assert "write" not in trial.offered()
    assert "PLAN MODE ACTIVE" in trial.read_by_model()
    assert "write" in trial.say("/plan", "go").offered()
    assert "PLAN MODE ACTIVE" not in trial.read_by_model()


def test_preset(trial):
    preset = {"provider": "other", "model": "big", "tools": ["read"], "instructions": "ONLY LOOK"}
    write(trial().add_model("other", "big").project / ".pi/presets.json", json.dumps({"look": preset}))
    trial.rpc("--preset", "look").say("go")
    assert (trial.rig.bodies()[0]["model"], trial.offered()) == ("big", ["read"])
    assert "ONLY LOOK" in trial.read_by_model()


def test_project_trust(trial):
    write(trial().project / ".pi/prompts/greet.md", "Say hello.")
    assert "Say hello." in trial.rpc(answers=[{"value": "Trust this session"}]).say("/greet").read_by_model()


def test_prompt_customizer(trial):
    assert "<tool_guidance>\n- Use `read`" in trial().rpc().say("go").read_by_model()


def test_protected_paths(trial):
    trial(call("write", path=".env", content="x"), call("write", path="fine", content="x")).rpc().say("go")
    assert [path.name for path in trial.project.iterdir()] == ["fine"]


def test_provider_payload(trial):
    assert "[200]" in (trial().rpc().say("go").project / ".pi/provider-payload.log").read_text()


def test_reload_runtime(trial):
    trial(call("reload_runtime")).rpc()
    write(trial.rig.agent / "prompts/fresh.md", "New.")
    trial.rig.extension(
        "hello.ts", 'export default (pi) => pi.on("session_start", (e, ctx) => ctx.ui.notify(e.reason))'
    )
    trial.say("go").shown("reload")
    assert "fresh" in [command["name"] for command in trial.send("get_commands")["commands"]]


def test_rpc_demo(trial):
    trial().rpc(answers=[{"value": "typed"}]).say("go", "/rpc-input")
    for text in ("pi RPC Demo", "Loaded and ready.", "Turn 1 done", "You entered: typed"):
        trial.shown(text)


def test_send_user_message(trial):
    assert "User request: why" in trial().rpc().say("/askwith why").settled().read_by_model()


def test_session_name(trial):
    trial().rpc().say("/session-name Spring", "/session-name").shown("Session: Spring")
    assert trial.send("get_state")["sessionName"] == "Spring"


def test_shutdown_command(trial):
    trial(call("finish_and_exit")).rpc().client.send({"type": "prompt", "message": "go"})
    assert trial.client.child.wait(15) == 0


def test_ssh(trial):
    trial(call("bash", command="pwd")).stand_in("ssh", 'echo "on $1"; exec sh -c "$2"').rpc("--ssh", "me@far:/usr")
    assert trial.say("go").rig.tool_results() == ["on me@far\n/usr\n"]


def test_status_line(trial):
    assert trial().rpc().say("go").shown("Turn 1 complete")["method"] == "setStatus"


def test_structured_output(trial):
    trial(call("structured_output", headline="H", summary="S", actionItems=["A"])).rpc().say("go")
    assert trial.send("get_messages")["messages"][-1]["details"]["actionItems"] == ["A"]
    assert len(trial.rig.bodies()) == 1


def test_subagent(trial):
    trial(call("subagent", agent="scout", task="Look"), call("bash", command="echo 42"), {"text": "Found it"})
    write(trial.rig.agent / "agents/scout.md", "---\nname: scout\ndescription: Looks\ntools: bash\n---\nBe quick.")
    assert trial.rpc().say("go").rig.tool_results() == ["Found it"]
    assert "Be quick." in json.dumps(trial.rig.bodies()[1])


def test_system_prompt_header(trial):
    trial().rpc().say("go").shown(f"System: {len(trial.rig.bodies()[0]['messages'][0]['content'])} chars")


def test_timed_confirm(trial):
    trial().rpc().say("/timed-signal").shown("Dialog timed out")
    trial.client.send({"type": "prompt", "message": "/timed-select"})
    assert trial.shown("Pick an option")["timeout"] == 10_000


def test_titlebar_spinner(trial):
    trial({"text": "wait", "stall": True}).rpc().client.send({"type": "prompt", "message": "go"})
    assert trial.shown("⠙ π - project")["method"] == "setTitle"


def test_tool_override(trial):
    trial(call("read", path=".env"), call("read", path="a.txt"))
    write(trial.project / ".env", "SECRET")
    write(trial.project / "a.txt", "plain")
    denied, read = trial.rpc().say("go").rig.tool_results()
    assert (denied[:13], read) == ("Access denied", "plain")


def test_trigger_compact(trial):
    trial().compactable().rpc().say("one", "two", "/trigger-compact keep names").shown("Compaction completed")
    assert any("keep names" in json.dumps(body) for body in trial.rig.bodies())


@pytest.mark.skipif(not shutil.which("rg", path="/usr/bin:/usr/local/bin"), reason="needs ripgrep")
def test_truncated_tool(trial):
    write(trial(call("rg", pattern="hit")).project / "a.txt", "hit\n" * 3000)
    (result,) = trial.rpc().say("go").rig.tool_results()
    assert "a.txt:2000:hit" in result
    assert "a.txt:2001:hit" not in result


def test_widget_placement(trial):
    assert trial().rpc().shown("Below editor widget")["widgetPlacement"] == "belowEditor"


def test_with_deps(trial):
    trial(call("parse_duration", duration="2m"))
    shutil.copytree(MODULES / "ms", trial.folder / "node_modules/ms")
    assert trial.rpc().say("go").rig.tool_results() == ["2m = 120000 milliseconds"]
