"""Calls through the tool server: side by side, aborted, and with the server or the host killed."""

import fcntl
import os
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import psutil
import pytest
from PIL import Image

from jail.attempts import is_gone
from pi_core.abort import Signal
from pi_core.tool import ToolError
from pi_core.tools.shell import STILL_RUNNING, run_user_command

pytestmark = pytest.mark.anyio

# Holds a lock on the file for as long as it lives, in a session of its own, with no parent.
DAEMON = "(setsid flock daemon sh -c 'echo > up; sleep 60' >/dev/null 2>&1 &); until [ -e up ]; do sleep 0.01; done"


def is_held(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


async def test_each_tool_works_in_the_jail(make_box, mode, project):
    box = make_box(mode=mode, command_prefix="greeting=hello")
    assert [name for name, tool in box.tools.items() if tool.spec.default_active] == ["read", "bash", "edit", "write"]
    assert await box.text("write", path="new/a.txt", content="one\ntwo") == "Successfully wrote to new/a.txt"
    assert "+2 2" in (await box.call("edit", path="new/a.txt", oldText="two", newText="2")).details["diff"]
    assert await box.text("read", path="@new/a.txt") == "one\n2"
    assert await box.text("grep", pattern="o.e") == "new/a.txt:1: one"
    assert await box.text("find", pattern="*.txt") == "new/a.txt"
    assert await box.text("ls") == "new/"
    assert await box.sh("echo $greeting; pwd >&2; cat") == f"hello\n{project}\n"
    assert await box.text("read", path="absent") == "absent: No such file or directory"
    assert box.witness.notices == []


async def test_how_a_command_ends(box):
    assert await box.sh("true") == "(no output)"
    assert await box.sh("echo -n x; exit 3") == "x\n\nCommand exited with code 3" and box.last.is_error
    assert await box.sh("kill -9 $$") == "(no output)\n\nCommand exited with code 137"
    assert await box.sh("sleep 60", timeout=0.05) == "Command timed out after 0.05 seconds"
    assert "too long" in await box.sh("#" * 3_000_000)
    assert await box.sh(r"printf '\xc3'; sleep 0.02; printf '\xa9\xff'") == "é\ufffd"
    saved = (await box.call("bash", command="seq 300000")).details["fullOutputPath"]
    assert (await box.text("read", path=saved, limit=1)).startswith("1\n\n[300000 more lines")
    os.unlink(saved)


async def test_names_that_are_not_utf8_and_images_cross_the_wire(box, project):
    os.makedirs(os.fsencode(project) + b"/caf\xe9/.git")
    Image.new("RGB", (3000, 30)).save(project / "wide.png")
    assert await box.text("ls") == "caf?/\nwide.png"
    assert (await box.call("read", path="wide.png")).content[1].type == "image"


async def test_rewritten_arguments_are_checked_again(box):
    with pytest.raises(ToolError, match="command"):
        await box.tools["bash"].run("id", {"command": 5}, print)


async def test_a_background_child_neither_holds_the_call_nor_dies_of_it(box):
    command = "(until [ -e go ]; do sleep 0.01; done; seq 99999 && touch went) & echo hi"
    assert await box.sh(command) == f"hi\n{STILL_RUNNING}\n"
    assert await box.works("touch go; timeout 30 sh -c 'until [ -e went ]; do sleep 0.01; done'")


async def test_calls_run_side_by_side_and_report_progress(box, until):
    async with anyio.create_task_group() as group:
        group.start_soon(box.sh, "echo waiting; until [ -e go ]; do sleep 0.01; done")
        await until(lambda: len(box.updates) > 1)
        await box.call("write", path="go", content="")
    assert box.updates[0].content == [] and box.updates[1].content[0].text == "waiting\n"


@pytest.mark.parametrize("padding", [0, 300_000])
async def test_parallel_edits_of_one_file_lose_nothing(box, project, padding):
    (project / "f").write_text("".join(f"<{n}>\n" for n in range(12)) + "\n" * padding)
    (project / "link").symlink_to("f")
    async with anyio.create_task_group() as group:
        for n in range(12):
            group.start_soon(lambda n=n: box.call("edit", path=("f", "link")[n % 2], oldText=f"<{n}>", newText=f"{n}"))
    assert (project / "f").read_text().split() == [str(n) for n in range(12)]


@pytest.mark.parametrize("links", [1, 2])
def test_a_failed_write_loses_nothing(tmp_path, links):
    (path := tmp_path / "f").write_text("precious")
    if links == 2:
        os.link(path, tmp_path / "g")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    program = f"from pi_core.tools.disk import save; {limit}; save({str(path)!r}, bytes(5000))"
    assert b"File too large" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr
    assert path.read_text() == "precious" and len(os.listdir(tmp_path)) == links


async def test_abort_kills_the_command(make_box, mode, project, until):
    box = make_box(mode=mode)
    async with anyio.create_task_group() as group:
        group.start_soon(box.sh, "trap '' TERM; flock lock sh -c 'echo > up; sleep 60'")
        await until((project / "up").exists)
        group.cancel_scope.cancel()
    await until(lambda: not is_held(project / "lock"))
    assert await box.sh("echo next") == "next\n"


async def test_a_stuck_search_holds_up_nothing_and_can_be_aborted(box, project, until):
    # ripgrep waits for ever to read this.
    os.mkfifo(project / ".gitignore")
    await box.sh("true")
    before = set(psutil.Process().children(recursive=True))

    def is_searching():
        children = psutil.Process().children(recursive=True)
        for child in children:
            with suppress(psutil.Error):
                if "--regexp" in child.cmdline():
                    return True
        return False

    async with anyio.create_task_group() as group:
        group.start_soon(lambda: box.call("grep", pattern="a"))
        await until(is_searching)
        assert await box.text("ls") == ".gitignore"
        searching = set(psutil.Process().children(recursive=True)) - before
        group.cancel_scope.cancel()
    assert searching
    await until(lambda: not any(process.is_running() for process in searching))


@pytest.mark.parametrize("how", ["KILL", "STOP"])
async def test_killing_the_server_costs_one_call(make_box, mode, project, how):
    box = make_box(mode=mode)
    assert "The next call starts a new one" in await box.sh(f"{DAEMON}; kill -{how} $PPID; sleep 60")
    assert not is_held(project / "daemon")
    assert await box.sh("echo again") == "again\n"


async def test_restarts_leak_no_descriptor(make_box, mode):
    box, counts = make_box(mode=mode), []
    for _ in range(4):
        await box.sh("kill -9 $PPID")
        counts.append(psutil.Process().num_fds())
    assert counts[-1] <= counts[0]


async def test_a_command_cannot_write_to_the_servers_pipes(make_box, mode):
    box = make_box(mode=mode)
    assert not await box.works("true > /proc/$PPID/fd/4") and not await box.works("true < /proc/$PPID/fd/3")
    assert not await box.works("true > /proc/$PPID/mem") and await make_box("full").works("true > /proc/$PPID/mem")


@pytest.mark.parametrize("access", ["workspace", "full"])
async def test_closing_ends_daemons(make_box, mode, project, access):
    box = make_box(access, mode)
    await box.sh(DAEMON)
    assert is_held(project / "daemon")
    await box.toolbox.aclose()
    assert not is_held(project / "daemon")


@pytest.mark.parametrize("zygote_too", [False, True])
async def test_no_daemon_outlives_a_killed_host(make_rig, mode, until, zygote_too):
    rig = make_rig({"calls": [["bash", {"command": f"{DAEMON}; sleep 60"}]]})
    rig.env["PI_SANDBOX_NO_NAMESPACES"] = str(int(mode == "landlock"))
    host = psutil.Process(rig.start("--print", "go").pid)
    await until((rig.project / "up").exists)
    assert is_held(rig.project / "daemon")
    family = host.children(recursive=True)
    host.send_signal(signal.SIGSTOP)
    for process in [*host.children() * zygote_too, host]:
        process.kill()
    await until(lambda: not is_held(rig.project / "daemon"))
    await until(lambda: all(map(is_gone, family)))


async def test_the_users_own_command_streams_and_aborts(project):
    chunks, abort = [], Signal()
    result = await run_user_command(r"printf '\033[31mred\033[0m '; pwd; exit 2", project, None, chunks.append, abort)
    assert (result.output, result.exit_code, "".join(chunks)) == (f"red {project}\n", 2, f"red {project}\n")
    result = await run_user_command("echo begun; sleep 60", project, None, lambda _: abort.abort(), abort)
    assert (result.output, result.exit_code, result.cancelled) == ("begun\n", None, True)
