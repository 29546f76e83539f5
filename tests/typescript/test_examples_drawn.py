"""Pi's examples that draw or take keys, in a real terminal."""

import os
import re
import struct
from pathlib import Path

import pytest

from pi_core.resources.palettes import PALETTES
from rig import write
from typescript.support import call
from typescript.trial import MARKS

pytestmark = MARKS
DOWN, ESCAPE = "\x1b[B", "\x1b"
WAD = Path(os.environ.get("PI_SANDBOX_TEST_WAD", "/usr/share/games/doom/freedoom1.wad"))
WAIT = {"text": "wait", "stall": True}


def test_built_in_tool_renderer(trial):
    write(trial(call("read", path="a.txt"), call("write", path="b.txt", content="new")).project / "a.txt", "1\n2\n3")
    tty = trial.tty()
    tty.ask("go", "done")
    tty.see("3 lines", "Written")
    assert trial.rig.tool_results()[0] == "1\n2\n3"
    assert (trial.project / "b.txt").read_text() == "new"


def test_custom_footer(trial):
    tty = trial().repository(dirty=False).tty()
    tty.enter("/footer")
    tty.see("↑0 ↓0 $0.000", "m (trunk)")
    tty.enter("go")
    tty.see("↑10 ↓5 $0.000")


def test_custom_header(trial):
    tty = trial().tty()
    tty.see("██████████████", "v1.11.0")
    tty.enter("/builtin-header")
    tty.gone("v1.11.0")


def without_levels_and_sound(wad):
    """The example spends some 20 bytes of memory on each byte, so Freedoom's 27 MB would pass the cap."""
    count, start = struct.unpack_from("<ii", wad, 4)
    content, directory = bytearray(), bytearray()
    for position, size, name in struct.iter_unpack("<ii8s", wad[start : start + 16 * count]):
        unneeded = re.match(rb"D[SP_]|THINGS|(LINE|SIDE)DEFS|VERTEXES|SEGS|S?SECTORS|NODES|REJECT|BLOCKMAP", name)
        lump = b"" if unneeded else wad[position : position + size]
        directory += struct.pack("<ii8s", 12 + len(content), len(lump), name)
        content += lump
    return struct.pack("<4sii", b"IWAD", count, 12 + len(content)) + content + directory


@pytest.mark.skipif(not WAD.exists(), reason="needs Freedoom's game data, or PI_SANDBOX_TEST_WAD")
def test_doom_overlay(trial):
    (trial().project / "game.wad").write_bytes(without_levels_and_sound(WAD.read_bytes()))
    trial.rig.env["COLORTERM"] = "truecolor"
    tty = trial.tty()
    tty.enter(f"/doom-overlay {trial.project}/game.wad")
    tty.see("▀" * 40)
    tty.until(lambda: len({cell.fg for line in tty.screen.buffer.values() for cell in line.values()}) > 20)
    tty.press("q")
    tty.gone("▀")


def test_entry_renderer(trial):
    tty = trial().tty()
    tty.enter("/status-card all green")
    tty.see("[status] all green")


def test_handoff(trial):
    tty = trial({"text": "first answer"}, {"text": "NEXT STEPS"}).tty()
    tty.ask("go", "first answer")
    tty.enter("/handoff finish it")
    tty.answer("Edit handoff prompt", "\r")
    tty.see("Handoff ready")
    tty.until(lambda: tty.enter("") or "done" in tty.visible)  # Enter is ignored just after the draft was changed.
    assert "NEXT STEPS" in trial.read_by_model()
    assert "first answer" not in trial.read_by_model()


def test_mac_system_theme(trial):
    """With no osascript to say that the system is dark, it chooses the light theme."""
    write(trial().rig.agent / "settings.json", '{"theme": "dark"}')
    trial.rig.env["COLORTERM"] = "truecolor"
    tty = trial.tty()
    tty.until(lambda: tty.cell("tools: ").fg in {color[1:] for color in PALETTES["light"].values()})


def test_message_renderer(trial):
    tty = trial().tty()
    tty.enter("/status warn low disk")
    tty.see("[WARN] low disk")
    assert tty.cell("[WARN]").fg != "default"


def test_minimal_mode(trial):
    tty = trial(call("bash", command="echo $((1000 + 1))")).tty()
    tty.ask("go", "done")
    tty.see("extension minimal-mode", "│ $ echo $((1000 + 1))")
    tty.gone("1001")  # The usual look is on screen until the renderer answers.
    assert trial.rig.tool_results() == ["1001\n"]
    assert "1001" not in tty.text


def test_overlay_qa_tests(trial):
    tty = trial().tty()
    tty.enter("/overlay-animation")
    tty.answer("Animation Demo", ESCAPE)
    tty.gone("Animation Demo")


def test_overlay_test(trial):
    tty = trial().tty()
    tty.enter("/overlay-test")
    tty.answer("Overlay Test", "abc\r")
    tty.see('Search: "abc"')


def test_qna(trial):
    tty = trial({"text": "Which one?"}, {"text": "Q: which database"}).tty()
    tty.ask("go", "Which one?")
    tty.enter("/qna")
    tty.see("Questions loaded", "Q: which database")


def test_question(trial):
    tty = trial(call("question", question="Colour?", options=[{"label": "red"}, {"label": "blue"}])).tty()
    tty.enter("go")
    tty.answer("Type something.", DOWN + DOWN + "\r")
    tty.enter("teal")
    tty.see("done")
    assert trial.rig.tool_results() == ["User wrote: teal"]


def test_questionnaire(trial):
    options = [{"value": "r", "label": "red"}, {"value": "b", "label": "blue"}]
    tty = trial(call("questionnaire", questions=[{"id": "c", "prompt": "Colour?", "options": options}])).tty()
    tty.enter("go")
    tty.answer("Type something.", DOWN + "\r")
    tty.see("done")
    assert "2. blue" in trial.rig.tool_results()[0]


def resumes_after_escape(tty, command):
    tty.enter(command)
    tty.answer("Score:", ESCAPE)
    tty.gone("Score:")
    tty.enter(command)
    tty.see("PAUSED")


def test_snake(trial):
    resumes_after_escape(trial().tty(), "/snake")


def test_space_invaders(trial):
    resumes_after_escape(trial().tty(), "/invaders")


def test_summarize(trial):
    tty = trial({"text": "first answer"}, {"text": "The **gist**"}).add_model("openai", "gpt-5.2").tty()
    tty.ask("go", "first answer")
    tty.enter("/summarize")
    tty.see("Conversation Summary", "The gist")
    assert tty.cell("gist").bold


def test_tic_tac_toe(trial):
    tty = trial(call("tic_tac_toe", action="play")).tty()
    tty.enter("/tic-tac-toe")
    tty.answer("Tic-Tac-Toe", "\r")
    tty.until(lambda: len(trial.rig.bodies()) == 2)
    assert "Placed O" in trial.rig.tool_results()[0]


def test_todo(trial):
    tty = trial(call("todo", action="add", text="buy milk"), call("todo", action="toggle", id=1)).tty()
    tty.ask("go", "done")
    tty.see('todo add "buy milk"')
    tty.enter("/todos")
    tty.see("1/1 completed")


def test_tools(trial):
    tty = trial().tty()
    tty.enter("/tools")
    tty.answer("Tool Configuration", "\r")
    tty.until(lambda: any("read" in row and "disabled" in row for row in tty.rows))
    tty.press(ESCAPE)
    tty.gone("Tool Configuration")
    tty.ask("go", "done")
    assert trial.offered() == ["bash", "edit", "write"]


def test_working_indicator(trial):
    tty = trial(WAIT).tty()
    tty.enter("/working-indicator pulse")
    tty.see("custom pulse")
    tty.enter("go")
    tty.see("●")
    tty.see("•")


def test_working_message_test(trial):
    tty = trial(WAIT).tty()
    assert "Working... (custom)" not in tty.visible
    tty.enter("go")
    tty.see("● Working... (custom)")
    tty.press(ESCAPE)
    tty.gone("Working... (custom)")


def test_border_status_editor(trial):
    tty = trial().repository(dirty=False).tty()
    tty.see("scripted/m · off", "(trunk)")
    tty.ask("go", "done")


def test_modal_editor(trial):
    tty = trial().tty()
    tty.see("INSERT")
    tty.press("xgo")
    tty.see("xgo")
    tty.press(ESCAPE)
    tty.see("NORMAL")
    for key in "0xq":
        tty.press(key)
    tty.ask("", "done")
    assert trial.read_by_model().endswith("\ngo")


def test_rainbow_editor(trial):
    trial().rig.env["COLORTERM"] = "truecolor"
    tty = trial.tty()
    tty.see("extension rainbow-editor")
    tty.press("so ultrathink")
    tty.see("so ultrathink")
    assert len({tty.cell(text).fg for text in ("so ultra", "ultrathink", "think")}) == 3


def test_github_issue_autocomplete(trial):
    trial().repository(dirty=False).git("remote", "add", "origin", "git@github.com:some/thing.git")
    trial.stand_in("gh", """echo '[{"number": 12, "title": "A bug", "state": "OPEN"}]'""")
    tty = trial.tty()
    tty.until(lambda: tty.press("\x15fix #") or (tty.read(0.3) and "A bug" in tty.visible))
    tty.press("\t")
    tty.see("> fix #12")


def test_hidden_thinking_label(trial):
    raw = 'data: {"choices": [{"delta": {"reasoning_content": "hm", "content": "done"}, "finish_reason": "stop"}]}\n\n'
    write(trial({"raw": raw}).rig.agent / "settings.json", '{"hideThinkingBlock": true}')
    tty = trial.tty()
    tty.ask("go", "[hidden-thinking-label] Pondering...")


def test_notify(trial):
    tty = trial().tty()
    tty.enter("go")
    tty.until(lambda: b"\x1b]777;notify;pi-sandbox [notify];Pi: Ready for input\x07" in tty.raw)
