"""What a worker leaves on disk, or sends to a client that is not reading, does not end the host."""

import os
import subprocess
import time

import pytest

from pi_sandbox.removal import remove_tree
from rig import Rpc

AWKWARD = """
import os
def setup(pi):
    os.chdir(os.environ["TMPDIR"])
    os.mkdir("unreadable", 0o300)
    open("unreadable/file", "w").close()
    for _ in range(1200):
        os.mkdir("d")
        os.chdir("d")
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_deep_or_unreadable_temp_folder_is_removed(rig):
    rig.extension("awkward.py", AWKWARD, project=True)
    try:
        assert rig.run("-p", "go", "--approve")[:2] == (0, "done\n")
        assert not os.listdir(rig.agent / "sandbox/tmp")
    finally:
        remove_tree(rig.agent)


@pytest.mark.parametrize("top", ["link", "tree"])
def test_removal_follows_no_link(tmp_path, top):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch(0o400)
    (tmp_path / "tree").mkdir(0o300)
    for link in ("link", "tree/link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    remove_tree(tmp_path / top)
    assert (tmp_path / "kept/file").stat().st_mode & 0o777 == 0o400
    assert (tmp_path / "tree").exists() == (top == "link")


def test_a_reload_removes_the_old_temp_folder(rig):
    source = "import tempfile\ndef setup(pi):\n    tempfile.mkstemp('.mark')\n"
    rig.extension("marks.py", source + "    pi.command('again')(lambda args, ctx: ctx.reload())")
    rpc = Rpc(rig)
    for _ in range(3):
        rpc.call({"type": "prompt", "message": "/again"})
    wait_for(lambda: len(os.listdir(next((rig.agent / "sandbox/tmp").iterdir()))) == 1)
    assert len(list(rig.agent.rglob("*.mark"))) == 1


def test_widgets_cannot_fill_the_backlog_of_a_client_that_is_not_reading(rig):
    rig.extension(
        "wide.py",
        """
        def setup(pi):
            @pi.on("session_start")
            async def start(event, ctx):
                for _ in range(60):
                    ctx.ui.set_widget("key", ["x" * 20_000] * 49)
                await ctx.ui.confirm("Still there?")
                (ctx.data_dir / "sent").touch()
        """,
        project=True,
    )
    child = rig.start("--mode", "rpc", "--approve", "--extension-timeout", "120", stdin=subprocess.PIPE)
    wait_for(lambda: list(rig.agent.rglob("sent")) or child.poll() is not None)
    out, err = child.communicate(b'{"type": "get_state"}\n', timeout=60)
    assert (child.returncode, err) == (0, b"")
    assert len(out) < 40 << 20 and b'"success":true' in out[-2000:]
