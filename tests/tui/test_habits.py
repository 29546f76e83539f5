"""/settings, image paste, the footer, long questions and diffs."""

import asyncio
import json
import subprocess

from PIL import Image

from pi_core.frontends.tui.branch import git_branch
from pi_core.frontends.tui.dialogs import panel_for
from pi_core.frontends.tui.diffs import diff_blocks
from pi_core.frontends.tui.keys import Key
from pi_core.frontends.tui.transcript import Look
from pi_core.ui import Dialog
from rig import write

XCLIP = """#!/bin/sh
case "$*" in *TARGETS) echo TARGETS image/png;; *image/png) cat "$HOME/shot.png";; esac
"""


def drawn(panel, width=60, height=14):
    frame = panel.draw(width, height)
    assert frame.height <= height
    return "\n".join("".join(text for _, text in row) for row in (*frame.above, *frame.below))


def hosts_panel(dialog):
    async def make():
        return panel_for(None, dialog)

    return asyncio.run(make())


def test_settings_the_branch_and_an_image_from_the_clipboard(rig, open_tty):
    write(rig.project / ".git/HEAD", "ref: refs/heads/fix/tax\n")
    write(models := rig.agent / "models.json", models.read_text().replace('"m"', '"m", "input": ["text", "image"]'))
    Image.new("RGB", (4, 4)).save(rig.home / "shot.png")
    for folder, script in ((rig.project, "#!/bin/sh\ntouch planted"), (rig.home, XCLIP)):
        write(folder / "bin/xclip", script)
        (folder / "bin/xclip").chmod(0o755)
    rig.env |= {"DISPLAY": "stand-in", "PATH": f"{rig.project}/bin:{rig.home}/bin:{rig.env['PATH']}"}
    tty = open_tty(rig)
    tty.see("(fix/tax)")
    tty.press("see \x16")
    tty.see("> see [image #1]")
    tty.ask("", " done\n")
    assert "data:image/png" in json.dumps(rig.bodies()[-1]) and not (rig.project / "planted").exists()

    tty.enter("/settings")
    tty.answer("images.blockImages: false", "block images\r")
    tty.answer("→ false", "true\r")
    tty.answer("images.blockImages: true", "\x1b")
    tty.gone("images.blockImages")
    assert json.loads((rig.agent / "settings.json").read_text()) == {"images": {"blockImages": True}}
    tty.enter("again")
    tty.until(lambda: len(rig.model.requests) == 2)
    assert "data:image/png" not in json.dumps(rig.bodies()[-1])


def test_the_branch_is_read_as_git_stores_it(tmp_path):
    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *arguments], cwd=tmp_path, check=True)

    git("init", "-qb", "café")
    git("commit", "-qm", "first", "--allow-empty")
    git("worktree", "add", "-qb", "side", "tree")
    git("worktree", "add", "-q", "--detach", "loose")
    assert [git_branch(tmp_path / name) for name in ("sub", "tree/sub", "loose")] == ["café", "side", "detached"]
    for text in ("gitdir: /dev/zero", "gitdir: \0", ""):
        write(tmp_path / "tree/.git", text)
        assert git_branch(tmp_path / "tree") is None


def test_a_long_question_scrolls_above_its_choices():
    message, diff = "\n".join(f"step {n};" for n in range(300)), "".join(f"+line {n};\n" for n in range(900))
    panel = hosts_panel(Dialog("select", "Run?", message, ("No", "Once", "Always"), diff=diff))
    seen = ""
    while "to read first" in (screen := drawn(panel)):
        assert all(choice in screen for choice in ("No", "Once", "Always"))
        seen += screen
        for key in (Key("enter", ""), Key("text", " ")):
            panel.press(key)
    assert not panel.closed.is_set() and all(f"step {n};" in seen + screen for n in range(300))
    panel.press(Key("end", ""))
    assert all(text in drawn(panel) for text in ("+line 899;", "of 1201", "→ No"))
    panel.press(Key("enter", ""))
    assert panel.answer == "No"


def test_a_secret_is_drawn_as_dots():
    panel = hosts_panel(Dialog("input", "Key?", secret=True))
    panel.press(Key("paste", "sk-1\n"))
    assert (panel.draw(60, 14).field.text, panel.field.text) == ("••••", "sk-1")


def test_a_diff_is_coloured_whole_and_inert():
    diff = "@@ -1 +1 @@\n-old\x1b[2J\n" + "".join(f"+{n}\n" for n in range(5000))
    spans = [row[1] for block in diff_blocks(diff) for row in block.lines(Look(80)) if row[1:]]
    assert spans[1] == ("class:toolDiffRemoved", r"-old\x1b[2J")
    assert spans[2:] == [("class:toolDiffAdded", f"+{n}") for n in range(5000)]
