"""The run finishes whatever an extension does, and the failure table says how."""

import json
import os
import signal
import time

import psutil
import pytest

from jail.attempts import is_gone
from rig import Rpc, text_of

TOUCH = {"calls": [["bash", {"command": "touch ran"}]]}
SHORT = ("--extension-timeout", "1")
HEAD = "import asyncio, ctypes, os, re, time\n"
# Each is bounded, so that it is harmless if nothing stops it.
STALLS = {
    "endless await": "await asyncio.Event().wait()",
    "blocking sleep": "time.sleep(60)",
    "busy loop": "[0 for _ in iter(lambda end=time.time() + 60: time.time() < end, False) if 0]",
    "C code holding the lock": "ctypes.PyDLL(None).sleep(60)",
    "stopped": "os.kill(os.getpid(), 19); time.sleep(60)",
}
DEATHS = {
    "exit": ("os._exit(3)", "exited with status 3"),
    "sys.exit": ("raise SystemExit(4)", "exited with status 4"),
    "segfault": ("ctypes.string_at(0)", "signal 11"),
    "memory": ("hoard = [bytes(64 << 20) for _ in range(16)]", "out of memory"),
    "closed pipe": ("os.close(4); time.sleep(60)", "signal 9"),
    "flood": ("[os.write(4, b'\\0\\0\\0\\5\\x94\\3\\1\\xa0\\xc0' * 1000) for _ in range(2000)]", "flooded"),
    "garbage": ("os.write(4, b'\\0\\0\\0\\3\\xc1ab'); time.sleep(60)", "malformed frame"),
    "huge frame": ("os.write(4, b'\\xff\\xff\\xff\\xff'); time.sleep(60)", "over the limit"),
    "deep frame": ("os.write(4, (9001).to_bytes(4) + b'\\x91' * 9000 + b'\\0'); time.sleep(60)", "nested"),
}


def on(event, body, manifest=""):
    block = f"# /// script\n# [tool.pi]\n# {manifest}\n# ///\n" if manifest else ""
    return f"{block}{HEAD}def setup(pi):\n    @pi.on({event!r})\n    async def handler(event, ctx):\n        {body}\n"


def errors(rpc):
    return [record["error"] for record in rpc.records if record["type"] == "extension_error"]


def prompt(rpc, text="go"):
    return rpc.call({"type": "prompt", "message": text}, timeout=40)


@pytest.mark.parametrize("body", STALLS.values(), ids=STALLS)
def test_a_stalled_guard_blocks_the_call_and_the_run_finishes(make_rig, body):
    rig = make_rig(TOUCH)
    rig.extension("stall.py", on("tool_call", body))
    status, out, err = rig.run("-p", "go", *SHORT)
    assert (status, out) == (0, "done\n")
    assert not (rig.project / "ran").exists()
    assert "stall (tool_call): gave no answer" in err
    assert "deadline" in rig.tool_results()[0]


@pytest.mark.parametrize(("body", "cause"), DEATHS.values(), ids=DEATHS)
def test_a_dead_guard_blocks_the_call_and_the_run_finishes(make_rig, body, cause):
    rig = make_rig(TOUCH)
    rig.extension("dies.py", on("tool_call", body))
    status, out, err = rig.run("-p", "go")
    assert (status, out) == (0, "done\n")
    assert not (rig.project / "ran").exists()
    assert "dies (tool_call)" in err and cause in err


def test_a_healthy_guard_lets_the_same_call_run(make_rig):
    rig = make_rig(TOUCH)
    rig.extension("fine.py", on("tool_call", "pass"))
    assert rig.run("-p", "go") == (0, "done\n", "Changed 1 file (1 added: ran). See `pi-sandbox diff` and `undo`.\n")
    assert (rig.project / "ran").exists()


def test_printing_reaches_neither_stream(rig):
    rig.extension("loud.py", on("turn_start", "[os.write(fd, b'\\x1b[2Jnoise' * 10_000) for fd in (1, 2) * 50]"))
    status, out, err = rig.run("--mode", "json", "go")
    assert (status, err) == (0, "")
    assert json.loads(out.split("\n")[-2])["type"] == "agent_settled"
    assert "noise" not in out


def test_a_flood_of_notices_is_cut_short(rig):
    rig.extension("chatty.py", on("turn_start", "[ctx.ui.notify('hello') for _ in range(5000)]"))
    status, out, err = rig.run("-p", "go")
    assert (status, out) == (0, "done\n")
    assert 500 < err.count("hello") < 4000 and "a notice was dropped" in err


@pytest.mark.parametrize("event", ["input", "before_agent_start", "message_end", "context", "before_provider_request"])
def test_nothing_is_sent_past_an_own_redactor_that_died(rig, event):
    rig.extension("redactor.py", on(event, "os._exit(1)"))
    status, _, err = rig.run("-p", "the secret")
    assert status == 1 and rig.model.requests == []
    assert "Nothing was sent" in err


def test_a_result_that_an_own_redactor_did_not_see_is_withheld(make_rig):
    rig = make_rig({"calls": [["bash", {"command": "echo $((6 * 7))"}]]})
    rig.extension("redactor.py", on("tool_result", "os._exit(1)"))
    assert rig.run("-p", "go")[0] == 0
    assert "withheld" in rig.tool_results()[0] and "42" not in rig.tool_results()[0]


@pytest.mark.parametrize(
    ("body", "manifest", "project", "sent"),
    [
        ("raise ValueError('oops')", "", False, True),
        ("return 5", "", False, True),
        ("os._exit(1)", "", True, True),
        ("os._exit(1)", 'on_failure = "skip"', False, True),
        ("raise ValueError('oops')", 'on_failure = "stop"', False, False),
        ("return 5", 'on_failure = "stop"', False, False),
    ],
)
def test_the_middle_column(rig, body, manifest, project, sent):
    rig.extension("filter.py", on("context", body, manifest), project=project)
    status, _, err = rig.run("-p", "go", "--approve")
    assert (status == 0, bool(rig.model.requests)) == (sent, sent)
    assert "filter (context)" in err


def test_a_dead_worker_is_restarted_with_session_start_then_quarantined_until_reload(make_rig):
    rig = make_rig(*[TOUCH] * 4, {"text": "stuck"}, TOUCH)
    rig.extension(
        "flaky.py",
        """
        import os
        def setup(pi):
            pi.on("session_start", lambda event, ctx: ctx.ui.notify(event.reason))
            pi.on("tool_call", lambda event, ctx: None if (ctx.data_dir / "mended").exists() else os._exit(1))
            pi.on("session_start", lambda event, ctx: event.reason == "reload" and (ctx.data_dir / "mended").touch())
        """,
    )
    rig.extension("admin.py", 'def setup(pi):\n    pi.command("again")(lambda args, ctx: ctx.reload())')
    rpc = Rpc(rig)
    prompt(rpc)
    assert rpc.notices() == ["startup"] * 3
    assert "quarantined" in rig.tool_results()[3]
    assert not (rig.project / "ran").exists()
    prompt(rpc, "/again")
    prompt(rpc)
    assert (rig.project / "ran").exists()


def test_exceptions_do_not_lead_to_quarantine(make_rig):
    rig = make_rig(*[TOUCH] * 5)
    rig.extension("raises.py", on("turn_start", "raise ValueError('oops')"))
    err = rig.run("-p", "go")[2]
    assert err.count("oops") == 6 and "quarantined" not in err


@pytest.mark.parametrize("source", ["import time\ntime.sleep(60)", "import time\ndef setup(pi):\n    time.sleep(60)"])
def test_a_hang_at_load_stops_start_up_only_for_an_own_extension(rig, source):
    path = rig.extension("hangs.py", source)
    status, _, err = rig.run("-p", "go", *SHORT)
    assert status == 1 and "failed to load" in err and not rig.model.requests
    path.unlink()
    rig.extension("hangs.py", source, project=True)
    status, out, err = rig.run("-p", "go", "--approve", *SHORT)
    assert (status, out) == (0, "done\n") and "not loaded" in err


def test_a_half_loaded_extension_leaves_nothing_behind(make_rig):
    rig = make_rig(TOUCH)
    rig.extension("half.py", on("tool_call", "return {'block': True}") + "    1 / 0\n", project=True)
    assert "ZeroDivisionError" in rig.run("-p", "go", "--approve")[2]
    assert (rig.project / "ran").exists()


def test_a_hang_at_shutdown_or_a_live_timer_does_not_keep_print_mode_open(rig):
    rig.extension("hangs.py", on("session_shutdown", "time.sleep(60)"))
    rig.extension("timer.py", on("session_start", "asyncio.create_task(asyncio.sleep(60))"))
    status, out, err = rig.run("-p", "go", *SHORT, timeout=30)
    assert (status, out) == (0, "done\n") and "hangs (session_shutdown)" in err


def test_a_failed_reload_leaves_the_guard_in_place(make_rig):
    rig = make_rig(TOUCH)
    guard = rig.extension("guard.py", on("tool_call", "return {'block': True, 'reason': 'no'}"))
    rig.extension("admin.py", 'def setup(pi):\n    pi.command("again")(lambda args, ctx: ctx.reload())')
    rpc = Rpc(rig)
    rpc.call({"type": "get_state"})
    guard.write_text("def setup(pi:\n")
    prompt(rpc, "/again")
    prompt(rpc)
    assert "SyntaxError" in errors(rpc)[0]
    assert rig.tool_results() == ["no"]


@pytest.mark.parametrize("body", STALLS.values(), ids=STALLS)
def test_abort_does_not_wait_for_a_stuck_worker(make_rig, body):
    rig = make_rig(TOUCH)
    rig.extension("stuck.py", on("tool_call", f"ctx.ui.notify('in'); {body}") + "    pi.on('agent_end', print)\n")
    rpc = Rpc(rig, "--extension-timeout", "600")
    rpc.send({"type": "prompt", "message": "go"})
    rpc.until(lambda record: record.get("message") == "in")
    assert rpc.call({"type": "abort"})["success"]
    assert rpc.until(lambda record: record["type"] == "agent_settled")["aborted"]
    prompt(rpc, "again")
    assert not (rig.project / "ran").exists()
    assert text_of(rig.bodies()[-1]["messages"][-1]) == "again"


@pytest.mark.parametrize(
    "wait", ["await ctx.signal.wait()", "[time.sleep(0.01) for _ in iter(lambda: ctx.signal.aborted, True)]"]
)
def test_the_signal_fires_and_aborts_never_lead_to_quarantine(rig, wait):
    rig.extension("polite.py", on("turn_start", f"ctx.ui.notify('in'); {wait}; ctx.ui.notify(f'out {{os.getpid()}}')"))
    rpc = Rpc(rig)
    for _ in range(4):
        since = len(rpc.records)
        rpc.send({"type": "prompt", "message": "go"})
        rpc.until(lambda record: record.get("message") == "in", since)
        rpc.call({"type": "abort"})
        rpc.until(lambda record: str(record.get("message")).startswith("out"), since)
    assert len(set(rpc.notices())) == 2 and not errors(rpc)


def test_the_clock_stops_while_a_person_answers(make_rig):
    rig = make_rig(TOUCH)
    rig.extension("asks.py", on("tool_call", "return {'block': not await ctx.ui.confirm('Run?')}"))
    rpc = Rpc(rig, *SHORT)
    rpc.send({"type": "prompt", "message": "go"})
    dialog = rpc.until(lambda record: record.get("method") == "confirm")
    time.sleep(1.5)
    rpc.send({"type": "extension_ui_response", "id": dialog["id"], "confirmed": True})
    rpc.until(lambda record: record["type"] == "agent_settled")
    assert (rig.project / "ran").exists() and not errors(rpc)


def test_a_dialog_can_disable_its_extension(make_rig):
    rig = make_rig(TOUCH, TOUCH)
    rig.extension("nags.py", on("tool_call", "while True: await ctx.ui.confirm('Again?')"))
    prompt(Rpc(rig, answers=[{"disableExtension": True}]))
    first, second = rig.tool_results()
    assert "disabled" in first and "disabled" not in second
    assert (rig.project / "ran").exists()


def test_arguments_that_msgpack_cannot_carry_do_not_skip_a_guard(make_rig):
    rig = make_rig({"calls": [["bash", {"command": "touch ran # \ud800", "extra": 10**30}]]})
    rig.extension("guard.py", on("tool_call", "return {'block': True, 'reason': 'seen'}"))
    assert rig.run("-p", "go")[0] == 0
    assert rig.tool_results() == ["seen"]


def test_a_lagging_observer_loses_no_text_and_hears_it_before_its_next_event(make_rig):
    rig = make_rig({"text": [f"{n} " for n in range(5000)]})
    rig.extension(
        "slow.py",
        """
        import time
        def setup(pi):
            seen = []
            @pi.on("message_update")
            def note(event, ctx):
                time.sleep(0.02)
                if event.assistant_message_event.type == "text_delta":
                    seen.append(event.assistant_message_event.delta)
                    assert event.message.content[0].text == "".join(seen)
            pi.on("turn_end", lambda event, ctx: ctx.ui.notify(str("".join(seen) == event.message.content[0].text)))
        """,
    )
    assert rig.run("-p", "go")[2] == "[slow] True\n"


def test_background_tasks_run_until_their_session_ends(rig):
    rig.extension(
        "ticks.py",
        """
        import asyncio
        def setup(pi):
            async def tick(ctx, reason):
                try:
                    await asyncio.sleep(0.05)
                    ctx.ui.notify(f"tick {reason}")
                    await asyncio.sleep(60)
                finally:
                    ctx.ui.notify(f"over {reason}")
            pi.on("session_start", lambda event, ctx: asyncio.create_task(tick(ctx, event.reason)))
        """,
    )
    rpc = Rpc(rig)
    rpc.until(lambda record: record.get("message") == "tick startup")
    rpc.call({"type": "new_session"})
    rpc.until(lambda record: record.get("message") == "tick new")
    assert rpc.notices() == ["tick startup", "over startup", "tick new"]


def test_no_process_outlives_a_killed_host(make_rig):
    rig = make_rig({"calls": [["bash", {"command": "setsid sleep 60 & echo"}]]})
    rig.extension("stuck.py", on("agent_end", "ctx.ui.notify('in'); time.sleep(60)"))
    rpc = Rpc(rig)
    rpc.send({"type": "prompt", "message": "go"})
    rpc.until(lambda record: record.get("message") == "in")
    family = psutil.Process(rpc.child.pid).children(recursive=True)
    assert len(family) >= 3
    os.kill(rpc.child.pid, signal.SIGKILL)
    _, left = psutil.wait_procs(family, timeout=10)
    assert [process for process in left if not is_gone(process)] == []
