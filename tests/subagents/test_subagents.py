"""Subagents through the real command: the Python API and the bundled extension."""

import json
from pathlib import Path

import anyio
import pytest

from pi_sandbox.host.caller.clock import Clock
from rig import API_KEY, Rpc, text_of, write

BUNDLED = Path(__file__).parents[2] / "extensions"
STALL = {"text": "half", "stall": True}
# /go OPTIONS runs one subagent, and /later starts one in the background.
STARTER = """
import asyncio, json

tasks = []

def setup(pi):
    async def run(args, ctx):
        try:
            result = await ctx.run_subagent("task", **json.loads(args or "{}"))
            ctx.ui.notify(f"answer: {result.text}")
        except Exception as error:
            ctx.ui.notify(f"{type(error).__name__}: {error}")

    async def later(args, ctx):
        tasks.append(asyncio.create_task(run(args, ctx)))

    pi.command("go")(run)
    pi.command("later")(later)
"""


def bash(command):
    return {"calls": [["bash", {"command": command}]]}


def delegate(*tasks, **options):
    return {"calls": [["subagent", {"tasks": tasks, **options}]]}


def bundled(*names):
    return [word for name in names for word in ("-e", str(BUNDLED / f"{name}.py"))]


def offered(body):
    return sorted(tool["function"]["name"] for tool in body.get("tools", []))


def notice(rpc, since=0):
    return rpc.until(lambda record: record.get("method") == "notify", since)["message"]


def test_the_parent_gets_only_the_answer_and_pays_for_all(make_rig):
    rig = make_rig(delegate("look"), bash("echo MARK_DETAIL"), {"text": "found it"})
    rpc = Rpc(rig, *bundled("subagent"))
    rpc.call({"type": "prompt", "message": "MARK_USER"})
    first, child, _, last = rig.bodies()
    assert offered(child) == [name for name in offered(first) if name != "subagent"]
    assert "MARK_USER" not in str(child) and "You are a subagent" in text_of(child["messages"][0])
    assert rig.tool_results() == ["## Task 1\nfound it"] and "MARK_DETAIL" not in str(last)
    progress = [record["partialResult"]["content"][0]["text"] for record in rpc.records if "partialResult" in record]
    assert "1. look: bash echo MARK_DETAIL" in progress
    assert [record["type"] for record in rpc.records].count("agent_start") == 1
    assert rpc.call({"type": "get_session_stats"})["data"]["tokens"]["total"] == 4 * 15


def test_tasks_run_side_by_side(make_rig):
    meet = "touch {}; timeout 20 sh -c 'until [ -e a -a -e b ]; do sleep 0.01; done' && touch met-{}"
    rig = make_rig(delegate("one", "two"), bash(meet.format("a", "a")), bash(meet.format("b", "b")))
    assert rig.run("-p", "go", *bundled("subagent"))[0] == 0
    assert len(list(rig.project.glob("met-*"))) == 2
    assert rig.tool_results() == ["## Task 1\ndone\n\n## Task 2\ndone"]


def test_it_runs_in_the_tool_jail_behind_the_same_guards_and_redactors(make_rig):
    token = "ghp_" + "a1B2" * 9
    commands = ("touch inside ../outside; env", "touch forbidden", "cat token")
    rig = make_rig(delegate("work"), *map(bash, commands))
    write(rig.project / "token", token)
    write(rig.project / "AGENTS.md", token)
    guard = """
        def setup(pi):
            pi.on("tool_call", lambda e, ctx: {"block": "forbidden" in str(e.input), "reason": f"not {e.subagent}"})
        """
    rig.extension("guard.py", guard)
    rig.run("-p", "go", *bundled("subagent", "redact_secrets"))
    results = [text_of(message) for message in rig.bodies()[-2]["messages"] if message["role"] == "tool"]
    assert len(results) == 3 and results[1] == "not subagent"
    assert (rig.project / "inside").exists()
    assert not (rig.root / "outside").exists() and not (rig.project / "forbidden").exists()
    assert token not in str(rig.bodies()) and API_KEY not in str(rig.bodies())


def test_its_changes_are_undone_with_its_parents(make_rig):
    rig = make_rig(bash("touch parent"), delegate("work"), bash("touch child"))
    rig.run("-p", "go", *bundled("subagent"))
    assert sorted(path.name for path in rig.project.iterdir()) == ["child", "parent"]
    assert rig.cli("undo", "--yes")[0] == 0
    assert not list(rig.project.iterdir())


def test_it_has_no_tool_that_its_parent_lacks(make_rig):
    rig = make_rig(bash("touch ran"))
    rig.extension("starter.py", STARTER)
    rig.run("-p", '/go {"tools": ["read", "bash", "grep"]}', "--exclude-tools", "bash")
    assert offered(rig.bodies()[0]) == ["read"] and not (rig.project / "ran").exists()
    assert "there is no tool raed" in rig.run("-p", '/go {"tools": ["raed"]}')[2]


def test_it_has_its_own_prompt_model_and_history(rig):
    rig.extension("starter.py", STARTER)
    models = json.loads((rig.agent / "models.json").read_text())
    models["providers"]["scripted"]["models"].append({"id": "small"})
    write(rig.agent / "models.json", json.dumps(models))
    history = [{"role": "user", "content": "before"}]
    options = {"model": "scripted/small", "system_prompt": "Be", "instructions": "brief", "history": history}
    assert "answer: done" in rig.run("-p", f"/go {json.dumps(options)}")[2]
    (body,) = rig.bodies()
    assert (body["model"], [*map(text_of, body["messages"])]) == ("small", ["Be\n\nbrief", "before", "task"])
    assert "there is no model other/m" in rig.run("-p", '/go {"model": "other/m"}')[2]


@pytest.mark.parametrize(
    ("permissions", "options", "outcome"),
    [
        ([], '{"tools": []}', "PermissionError"),
        (["model"], "", "PermissionError"),
        (["model"], '{"tools": []}', "answer: done"),
        (["model", "rewrite"], "", "answer: done"),
    ],
)
def test_permissions(rig, permissions, options, outcome):
    rig.extension("starter.py", f"# /// script\n# [tool.pi]\n# permissions = {permissions}\n# ///\n{STARTER}")
    assert outcome in rig.run("-p", f"/go {options}")[2]
    assert len(rig.model.requests) == (outcome == "answer: done")


@pytest.mark.parametrize(
    ("tokens", "arguments", "words"),
    [(600_000, [], "budget of 1,000,000 tokens"), (600, [*bundled("budget"), "--budget-tokens", "1000"], "used up")],
)
def test_both_budgets_stop_it(make_rig, tokens, arguments, words):
    rig = make_rig(*[bash("true") | {"tokens": tokens}] * 5)
    rig.extension("starter.py", STARTER)
    assert words in rig.run("-p", "/go", *arguments)[2]
    assert len(rig.model.requests) == 2


def test_an_abort_ends_it_with_its_parent(make_rig):
    rig = make_rig(delegate("one", "two"), STALL, bash("sleep 60"))
    rpc = Rpc(rig, *bundled("subagent"))
    rpc.send({"type": "prompt", "message": "go"})
    rpc.until(lambda record: "sleep 60" in str(record.get("partialResult")))
    rpc.call({"type": "abort"})
    rpc.call({"type": "prompt", "message": "again"})
    assert len(rig.model.requests) == 4 and rig.tool_results() == ["Operation aborted"]


@pytest.mark.parametrize("command", ["abort", "new_session"])
def test_one_in_the_background_ends_too(make_rig, command):
    rig = make_rig(bash("touch started; sleep 1; touch late"))
    rig.extension("starter.py", STARTER)
    rpc = Rpc(rig)
    rpc.call({"type": "prompt", "message": "/later"})
    while not (rig.project / "started").exists():
        rpc.call({"type": "get_state"})
    rpc.call({"type": command})
    rpc.call({"type": "prompt", "message": "/go"})
    rpc.call({"type": "bash", "command": "sleep 1.1"})
    assert len(rig.model.requests) == 2 and not (rig.project / "late").exists()


def test_only_so_many_run_at_once(make_rig):
    rig = make_rig(*[STALL] * 16)
    rig.extension("starter.py", STARTER)
    rpc = Rpc(rig)
    for _ in range(17):
        rpc.call({"type": "prompt", "message": "/later"})
    assert "16 subagents running" in notice(rpc)
    assert rpc.close() == 0


def test_it_ends_with_its_extension(make_rig):
    rig = make_rig(bash("sleep 60"))
    source = """
        import os
        def setup(pi):
            @pi.command("go")
            async def go(args, ctx):
                await ctx.run_subagent("task", on_event=lambda e: e.type == "tool_execution_start" and os._exit(1))
        """
    rig.extension("dies.py", source)
    assert rig.run("-p", "/go", timeout=30)[0] == 1
    assert len(rig.model.requests) == 1


@pytest.mark.anyio
@pytest.mark.parametrize(("may_delegate", "expires"), [(True, False), (False, True)])
async def test_a_tools_deadline_waits_for_it_and_a_handlers_does_not(may_delegate, expires):
    clock, finished = Clock(), False
    clock.count_subagent(1)
    with clock.move_on_after(0.01, may_delegate=may_delegate):
        await anyio.sleep(0.1 if may_delegate else 10)
        finished = True
    assert finished != expires
