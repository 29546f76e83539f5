"""Through the real command, each guarded member has no effect without its permission, and has it with."""

import json

import pytest

from rig import Rpc


def state(key):
    return lambda rig, rpc: rpc.call({"type": "get_state"})["data"].get(key)


def entries(rig, rpc):
    return rpc.call({"type": "get_entries"})["data"]


def requests(rig, rpc):
    return len(rig.model.requests)


def offered(rig, rpc):
    rpc.call({"type": "prompt", "message": "go"})
    return rig.bodies()[-1]["tools"]


def records(words):
    return lambda rig, rpc: sum(words in json.dumps(record) for record in rpc.records)


FIRST = "[e.id for e in await ctx.session_manager.get_branch() if e.type == 'message'][1]"
# For each grant: code, and something outside the worker that it changes.
ACTS = {
    "control": [
        ("pi.set_session_name('Job')", state("sessionName")),
        (f"pi.set_label({FIRST}, 'good')", entries),
        ("await pi.set_model('scripted/other')", state("model")),
        ("pi.set_thinking_level('high')", state("thinkingLevel")),
        ("ctx.ui.set_editor_text('draft')", records("set_editor_text")),
        ("repr(await ctx.ui.get_editor_text())", records("= \\\"''")),
        ("ctx.compact(), await ctx.wait_for_idle()", entries),
        (f"await ctx.navigate_tree({FIRST})", entries),
        (f"await ctx.fork({FIRST}, 'at')", state("sessionId")),
        ("await ctx.new_session()", state("sessionId")),
        ("await ctx.reload()", records("started")),
    ],
    "steer,control": [
        ("pi.send_user_message('more'), await ctx.wait_for_idle()", requests),
        ("pi.send_message(InjectedMessage('a', 'b'), trigger_turn=True), await ctx.wait_for_idle()", requests),
    ],
    "model": [("await ctx.complete('hello') and 0", requests)],
    "tools": [("pi.tool(name='late')(lambda: '')", offered), ("pi.set_active_tools(['ls'])", offered)],
    "tools,rewrite": [("pi.tool(name='read')(lambda: '')", offered)],
    "rewrite": [
        (
            "await ctx.execute_tool('write', {'path': 'made', 'content': ''})",
            lambda rig, rpc: (rig.project / "made").exists(),
        )
    ],
}


def start(rig, source, grants):
    models = json.loads((rig.agent / "models.json").read_text())
    models["providers"]["scripted"]["models"].append({"id": "other", "reasoning": True})
    (rig.agent / "models.json").write_text(json.dumps(models))
    (rig.agent / "settings.json").write_text('{"compaction": {"keepRecentTokens": 1}}')
    rig.extension("theirs.py", source, project=True)
    return Rpc(rig, "--approve", *(["--grant", f"theirs={grants}"] if grants else []))


def refusals(rpc):
    return [record["error"] for record in rpc.records if record["type"] == "extension_error"]


@pytest.mark.parametrize("granted", [False, True], ids=["refused", "granted"])
@pytest.mark.parametrize("needed", ACTS)
def test_members(rig, do_source, needed, granted):
    held, _, missing = needed.rpartition(",")
    source = do_source + "    pi.on('session_start', lambda event, ctx: ctx.ui.notify('has started'))\n"
    rpc = start(rig, source, needed if granted else held)
    for text in ("first", "second"):
        rpc.call({"type": "prompt", "message": text})
    for code, observe in ACTS[needed]:
        before, since = observe(rig, rpc), len(rpc.records)
        rpc.call({"type": "prompt", "message": f"/do {code}"})
        if granted and "reload" in code:
            rpc.until(lambda record: record.get("message") == "has started", since)
        if not granted:
            rpc.until(lambda record: f"pi-sandbox grant theirs {missing}" in record.get("error", ""), since)
        assert (observe(rig, rpc) != before) == granted, code
    assert not (granted and refusals(rpc))


@pytest.mark.parametrize("granted", [False, True], ids=["refused", "granted"])
def test_abort_and_shutdown(rig, do_source, granted):
    rpc = start(rig, do_source + "    pi.on('turn_start', lambda event, ctx: ctx.abort())\n", "control" * granted)
    rpc.call({"type": "prompt", "message": "go"})
    assert len(rig.model.requests) == (not granted)
    rpc.send({"type": "prompt", "message": "/do ctx.shutdown()"})
    if granted:
        assert rpc.child.wait(15) == 0
    else:
        rpc.until(lambda record: record.get("message") == "= None")
        rpc.until(lambda record: "Shutdown needs" in str(record))
        assert rpc.call({"type": "get_state"})["success"] and len(refusals(rpc)) == 2


@pytest.mark.parametrize("granted", [False, True], ids=["refused", "granted"])
def test_a_branch_summary_needs_steer(rig, do_source, granted):
    source = do_source + "    pi.on('session_before_tree', lambda event, ctx: {'summary': {'summary': 'MARK'}})\n"
    rpc = start(rig, source, "control" + ",steer" * granted)
    for text in ("first", "second", f"/do await ctx.navigate_tree({FIRST}, summarize=True)"):
        rpc.call({"type": "prompt", "message": text})
    assert ("MARK" in json.dumps(entries(rig, rpc)), bool(refusals(rpc))) == (granted, not granted)
