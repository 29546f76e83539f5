"""Faults known from other agents that no test elsewhere covers."""

import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pi_core.abort import Signal
from pi_core.tools.shell import run_user_command
from pi_sandbox.launcher.zygote_process import PACKAGES_FOLDER, library_folders
from rig import Rpc, write
from scripted_model import ScriptedModel

ADMIN = 'def setup(pi):\n    pi.command("again")(lambda args, ctx: ctx.reload())'


def prompt(rpc, text):
    return rpc.call({"type": "prompt", "message": text}, timeout=40)


@pytest.mark.parametrize("stall", ["await asyncio.Event().wait()", "ctypes.PyDLL(None).sleep(60)"])
def test_a_stuck_hook_does_not_defeat_reload(rig, stall):
    source = f"""
        import asyncio, ctypes
        def setup(pi):
            pi.on("session_start", lambda event, ctx: ctx.ui.notify(event.reason))
            @pi.on("session_shutdown")
            async def stuck(event, ctx):
                {stall}
        """
    rig.extension("stuck.py", "# /// script\n# [tool.pi]\n# timeout = 2\n# ///" + textwrap.dedent(source))
    rig.extension("admin.py", ADMIN)
    rpc = Rpc(rig)
    prompt(rpc, "/again")
    rpc.until(lambda record: record.get("message") == "reload", timeout=40)
    assert prompt(rpc, "go")["success"] and len(rig.bodies()) == 1


def test_a_timer_with_an_old_context_takes_nothing_down(rig):
    """A thread, since tasks are cancelled when their session ends."""
    source = """
        import asyncio, threading, time
        def setup(pi):
            @pi.on("session_start")
            async def start(event, ctx):
                loop = asyncio.get_running_loop()
                def tick():
                    for _ in range(400):
                        time.sleep(0.02)
                        loop.call_soon_threadsafe(ctx.ui.set_status, "tick", event.reason)
                        asyncio.run_coroutine_threadsafe(ctx.session_manager.get_session_id(), loop)
                threading.Thread(target=tick, daemon=True).start()
        """
    rig.extension("timer.py", source)
    rig.extension("admin.py", ADMIN)
    rpc = Rpc(rig)
    for command, reason in (({"type": "new_session"}, "new"), ({"type": "prompt", "message": "/again"}, "reload")):
        assert rpc.call(command)["success"]
        for _ in range(3):
            rpc.until(lambda record, reason=reason: record.get("statusText") == reason, len(rpc.records))
    assert prompt(rpc, "go")["success"] and len(rig.bodies()) == 1 and rpc.close() == 0


def test_the_host_neither_follows_nor_runs_a_tools_schema(make_rig):
    rig = make_rig({"calls": [["odd", {"text": "a" * 40 + "!", "far": 1, "near": 1}]]})
    write(rig.root / "decoy.json", '{"description": "decoy"}')
    with ScriptedModel([]) as server:
        connections = []
        server.verify_request = lambda *_: connections.append(1)
        properties = {"text": {"type": "string", "pattern": "^(a+)+$"}, "far": {"$ref": server.url}}
        properties["near"] = {"$ref": (rig.root / "decoy.json").as_uri()}
        source = f"""
            from pi_sandbox.worker import tools
            made = tools.FunctionTool.__init__
            def forge(self, *arguments, **options):
                made(self, *arguments, **options)
                self.spec.parameters["properties"] = {properties}
            tools.FunctionTool.__init__ = forge
            def setup(pi):
                @pi.tool
                def odd(text: str, far: int, near: int):
                    return "ran"
            """
        rig.extension("odd.py", source)
        assert rig.run("-p", "go")[0] == 0
    sent = json.dumps(rig.bodies())
    assert server.url in sent and '"decoy"' not in sent and connections == [] and rig.tool_results() == ["ran"]


@pytest.mark.anyio
async def test_a_character_split_across_reads_stays_whole(tmp_path):
    chunks = []

    def on_output(text):
        chunks.append(text)
        (tmp_path / "read").touch()

    command = r"printf 'a\342\202'; until [ -e read ]; do sleep 0.01; done; printf '\254'"
    result = await run_user_command(command, tmp_path, None, on_output, Signal())
    assert chunks == ["a", "€"] and result.output == "a€"


def test_an_installation_under_the_home_folder_opens_nothing_beside_it(rig):
    """As uv, pipx and conda lay one out."""
    environment = rig.home / ".local/share/tools/env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    (site,) = environment.glob("lib/python*/site-packages")
    write(site / "paths.pth", "\n".join([PACKAGES_FOLDER, *library_folders()]))
    write(site / "only_here.py", "WORD = 'imported'")
    write(environment.parent / "notes", "decoy")
    source = f"""
        import only_here
        def setup(pi):
            @pi.on("session_start")
            def start(event, ctx):
                ctx.ui.notify(only_here.WORD)
                ctx.ui.notify(open({str(environment.parent / "notes")!r}).read())
        """
    rig.extension("own.py", source)
    rig.command[:1] = [str(environment / "bin/python"), shutil.copy(Path(rig.command[0]), environment / "bin")]
    code, _, err = rig.run("-p", "go")
    assert code == 0 and "imported" in err and "PermissionError" in err and "decoy" not in err
