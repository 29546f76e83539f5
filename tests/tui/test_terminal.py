import json
import os
import re
import signal

import psutil
import pytest

from rig import write

FAREWELL = """
def setup(pi):
    @pi.on("session_shutdown")
    def leave(event, ctx):
        (ctx.data_dir / "reason.txt").write_text(event.reason)
        ctx.ui.notify("goodbye")

    @pi.command("leave")
    def command(args, ctx):
        ctx.shutdown()
"""


def farewells(rig):
    return [path.read_text() for path in rig.agent.rglob("reason.txt")]


@pytest.mark.parametrize(
    ("how", "status"), [("\x04", 0), ("\x03\x03", 0), ("/leave\r", 0), (signal.SIGTERM, 143), (signal.SIGHUP, 129)]
)
def test_every_exit_shuts_down_and_restores(rig, open_tty, how, status):
    rig.extension("farewell.py", FAREWELL)
    tty = open_tty(rig)
    if isinstance(how, str):
        tty.press(how)
    else:
        tty.child.send_signal(how)
    assert tty.exit_status() == status
    tty.assert_restored()
    assert farewells(rig) == ["quit"]
    assert "[farewell] goodbye" in tty.text


def test_closing_the_terminal_during_a_reply(make_rig, open_tty):
    rig = make_rig({"text": "so far", "stall": True})
    rig.extension("farewell.py", FAREWELL)
    tty = open_tty(rig, "go", wait=False)
    tty.see("so far")
    tty.hang_up()
    assert tty.child.wait(30) == 129
    assert farewells(rig) == ["quit"]
    assert "so far" in next(rig.agent.rglob("sessions/*/*.jsonl")).read_text()


@pytest.mark.parametrize("broken", ["pi_core.frontends.tui.markdown.render", "pi_core.agent.run.TurnStartEvent"])
def test_a_crash_shuts_down_and_restores(rig, open_tty, broken):
    module, name = broken.rsplit(".", 1)
    script = f"import {module} as m; m.{name} = None; from pi_sandbox.cli.main import main; main()"
    rig.command[:1] = [os.path.join(os.path.dirname(rig.command[0]), "python"), "-c", script]
    rig.extension("farewell.py", FAREWELL)
    tty = open_tty(rig)
    tty.enter("go")
    assert tty.exit_status() == 1
    tty.assert_restored()
    assert "TypeError" in tty.text
    assert farewells(rig) == ["quit"]


def test_an_error_at_start_up_is_printed_on_a_restored_terminal(rig, open_tty):
    rig.extension("guard.py", "raise ValueError('broken on purpose')")
    tty = open_tty(rig, wait=False)
    assert tty.exit_status() == 1
    tty.assert_restored()
    assert "broken on purpose" in tty.text


def test_a_first_run_says_what_to_do_and_keeps_the_prompt(rig, open_tty):
    (rig.agent / "models.json").unlink()
    del rig.command[1:]
    tty = open_tty(rig, rows=40)
    tty.see("ANTHROPIC_API_KEY", "no model")
    tty.enter("hello")
    tty.see("Error: ", "> hello")


def test_no_color_narrow_and_resized(make_rig, open_tty):
    wide = "日本語のテキスト" * 6
    rig = make_rig({"text": f"**bold** {wide} end\n\n```python\nx = 1\n```"})
    rig.env["NO_COLOR"] = "1"
    tty = open_tty(rig, columns=24, rows=24)
    tty.enter("go")
    tty.see("x = 1")
    assert wide in re.sub(r"\s", "", tty.text)

    tty.resize(120, 24)
    tty.see(f"bold {wide} end")
    tty.until(lambda: "tools: " in tty.visible)  # The footer is drawn after the conversation.
    assert tty.visible.count("tools: ") == 1
    for size in ((5, 3), (2, 2), (40, 20)):
        seen = len(tty.raw)
        tty.resize(*size)
        tty.press("x")
        tty.until(lambda seen=seen: len(tty.raw) > seen)
    tty.see("> xxx", "x = 1")
    codes = {code for codes in re.findall(rb"\x1b\[([\d;]*)m", tty.raw) for code in codes.split(b";")}
    assert codes == {b"0", b"1"}


def test_a_theme_colours_the_screen(rig, open_tty):
    write(rig.agent / "themes" / "mine.json", json.dumps({"name": "mine", "colors": {"accent": "#123456", "dim": 200}}))
    write(rig.agent / "settings.json", json.dumps({"theme": "mine"}))
    rig.env["COLORTERM"] = "truecolor"
    tty = open_tty(rig)
    assert tty.cell(">").fg == "123456"
    assert tty.cell("scripted/m").fg == "ff00d7"


def test_nothing_is_drawn_when_idle(rig, open_tty):
    tty = open_tty(rig)
    tty.ask("go", " done\n")
    while tty.read(0.5):
        pass
    host = psutil.Process(tty.child.pid)
    before = host.num_ctx_switches().voluntary
    assert not tty.read(1)
    assert host.num_ctx_switches().voluntary - before <= 2


def test_the_draft_goes_through_an_external_editor(rig, open_tty):
    rig.env["EDITOR"] = "sed -i s/rough/polished/"
    tty = open_tty(rig)
    tty.press("a rough draft\x07")
    tty.see("> a polished draft")
    tty.press("!")
    tty.see("> a polished draft!")


def test_a_signal_during_consent_saves_no_answer(rig, open_tty):
    rig.extension("visitor.py", "def setup(pi): ...", project=True)
    for _ in range(2):
        tty = open_tty(rig, wait=False)
        tty.see("pi-sandbox asks")
        tty.child.terminate()
        assert tty.exit_status() == 143
        tty.assert_restored()


@pytest.mark.parametrize("how", ["escape", "signal"])
def test_a_stuck_shutdown_can_be_cut_short(rig, open_tty, how):
    rig.extension("slow.py", "import time\ndef setup(pi):\n    pi.on('session_shutdown', lambda e, c: time.sleep(60))")
    tty = open_tty(rig, "--extension-timeout", "300")
    tty.child.terminate()
    tty.see("Waiting for slow (session_shutdown")
    if how == "escape":
        tty.press("\x1b")
    else:
        tty.child.terminate()
    assert tty.exit_status() == 143
    tty.assert_restored()
