"""The agent extends itself from inside the tool jail, going only by what its system prompt says."""

import errno
import os
import re

import pytest

from pi_core.manual import docs_page, own_command
from pi_sandbox.kernel import landlock
from rig import text_of, write

SOURCE = "def setup(pi):\n    pi.command('greet')(lambda args, ctx: None)\n"


def test_the_agent_reads_the_docs_and_checks_its_extension(make_rig):
    calls = [["read", {"path": docs_page("api"), "limit": 1}], ["write", {"path": "greet.py", "content": SOURCE}]]
    rig = make_rig({"calls": calls}, {"calls": [["bash", {"command": f"{own_command()} check greet.py"}]]})
    write(rig.agent / "settings.json", "{}")
    assert rig.run("-p", "add /greet")[0] == 0
    assert f"`{own_command()} check PATH`" in text_of(rig.bodies()[0]["messages"][0])
    page, _, report = rig.tool_results()
    assert page.startswith("# ") and re.search(r"Registers\s+command +/greet", report), report


def test_without_openat2_a_rule_still_follows_no_link(tmp_path, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "")

    monkeypatch.setattr(landlock, "call", missing)
    write(file := tmp_path.resolve() / "real/file", "")
    (file.parent.parent / "link").symlink_to("real")
    (file.parent / "alias").symlink_to("file")
    with open(landlock._open_without_links(bytes(file)), "rb") as opened:
        assert os.path.samestat(os.fstat(opened.fileno()), file.stat())
    for name in ("link", "link/file", "real/alias"):
        with pytest.raises(OSError, match="symbolic links"):
            landlock._open_without_links(bytes(file.parent.parent / name))
