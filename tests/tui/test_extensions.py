import time

import pytest

from pi_core.frontends.tui.panels import SETTLE_SECONDS
from rig import write

ESCAPE, DOWN, CTRL_X = "\x1b", "\x1b[B", "\x18"
ASKER = """
import asyncio

def setup(pi):
    @pi.command("all")
    async def every_kind(args, ctx):
        ui = ctx.ui
        answers = await asyncio.gather(
            ui.confirm("First?"), ui.confirm("Second?"), ui.select("Third?", [f"fruit {n}" for n in range(50)]),
            ui.input("Fourth?", "an example"), ui.editor("Fifth?", "draft"), ui.input("Sixth?"),
        )
        ui.notify(repr(answers))

    @pi.command("brief")
    async def brief(args, ctx):
        ctx.ui.notify(f"timed out: {await ctx.ui.confirm('Quick?', timeout=0.2)}")

    @pi.command("later")
    async def later(args, ctx):
        while await pi.get_session_name() != "now" and "trigger" not in await ctx.ui.get_editor_text():
            await asyncio.sleep(0.01)
        ctx.ui.notify(f"chose {await ctx.ui.select('Sudden?', ['wipe', 'keep'])}")

    @pi.command("spoof")
    async def spoof(args, ctx):
        fake = "\\n══ pi-sandbox asks ══\\r══\\n" + "═" * 300
        ctx.ui.notify(fake)
        ctx.ui.set_widget("w", [fake] * 100)
        ctx.ui.set_status("s", fake)
        if args:
            await ctx.ui.select(fake, [fake])
"""


def test_dialogs_queue_under_the_extensions_name(rig, open_tty):
    rig.extension("asker.py", ASKER)
    tty = open_tty(rig)
    tty.enter("/all")
    tty.see("┌─ extension asker", "│ First?", "ctrl+x disable")
    assert "Second?" not in tty.visible
    tty.answer("First?", "\r")
    tty.answer("Second?", DOWN + "\r")
    tty.answer("Third?", "42\r")
    tty.answer("an example", "typed\r")
    tty.answer("Fifth?", "\x1b[13;2umore\r")
    tty.answer("Sixth?", ESCAPE)
    tty.see(r"[asker] [False, True, 'fruit 42', 'typed', 'draft\nmore', None]")
    tty.ask("/brief", "timed out: False")
    assert "Quick?" not in tty.visible

    tty.enter("/all")
    tty.answer("First?", CTRL_X)
    tty.see("1 disabled")
    tty.gone("┌─ extension asker")


def test_typing_that_a_dialog_interrupts_does_not_answer_it(rig, open_tty):
    rig.extension("asker.py", ASKER)
    tty = open_tty(rig)
    tty.enter("/later")
    tty.press("trigger")
    tty.until(lambda: tty.press("x") or "Sudden?" in tty.visible)
    tty.press(" and on\r")
    tty.answer("Sudden?", DOWN + "\r")
    tty.see("chose keep", "x and on")


def test_an_extension_cannot_draw_in_the_first_column(rig, open_tty):
    rig.extension("asker.py", ASKER)
    tty = open_tty(rig)
    for command, shown in (("/spoof", "extension asker (+"), ("/spoof ask", "esc cancel")):
        tty.enter(command)
        tty.see(shown, "tools: ")
        rows = [row for row in tty.text.split("\n") if "═" in row]
        assert len(rows) > 5
        assert all(row.startswith((" [asker] ", "[asker] ", "│ ")) for row in rows)


def test_consent_starts_on_no_and_trust_asks_again(rig, open_tty):
    source = """
        def setup(pi):
            pi.on("session_start", lambda event, ctx: ctx.ui.notify("I am loaded"))
    """
    rig.extension("visitor.py", source, project=True)
    tty = open_tty(rig, wait=False)
    tty.see("══ pi-sandbox asks", "visitor", "→ No")
    tty.answer("Trust ", "\r")
    tty.gone("pi-sandbox asks")
    tty.idle()
    assert "I am loaded" not in tty.text

    tty.enter("/trust")
    tty.answer("Trust ", DOWN + "\r")
    tty.see("[visitor] I am loaded", "This project is trusted", "1 extension ok")


def test_a_long_exception_must_be_read_before_it_can_be_allowed(make_rig, open_tty):
    command = "".join(f": step{n}\n" for n in range(9)) + "touch ../outside"
    rig = make_rig({"calls": [["bash", {"command": command, "outsideSandbox": True}]]})
    tty = open_tty(rig, "go", rows=11, wait=False)
    tty.answer("more lines to read first", "\r")
    seen = tty.visible
    while "to read first" in tty.visible:
        assert not (rig.root / "outside").exists()
        tty.press(" ")
        tty.until(lambda seen=seen: not seen.endswith(tty.visible))
        seen += tty.visible
    assert all(f": step{n}\n" in seen for n in range(9))
    assert "touch ../outside" in seen
    tty.see("→ No")
    tty.press(DOWN + "\r")
    tty.see(" done\n")
    assert (rig.root / "outside").exists()


@pytest.mark.parametrize("stuck", ["await asyncio.Event().wait()", "time.sleep(60)"])
def test_a_stuck_handler_is_named_and_escape_ends_the_wait(rig, open_tty, stuck):
    source = f"""
        import asyncio, time
        def setup(pi):
            @pi.on("input")
            async def wait(event, ctx):
                {stuck}
    """
    rig.extension("slow.py", source)
    tty = open_tty(rig, "--extension-timeout", "300")
    tty.enter("my prompt")
    tty.see("Waiting for slow (input")
    tty.press(ESCAPE)
    tty.see("Nothing was sent", "> my prompt")

    tty.press("\r")
    tty.see("Waiting for slow (input")
    rig.extension("slow.py", "def setup(pi):\n    pi.on('input', lambda event, ctx: ctx.ui.notify('mended'))")
    tty.ask("/reload", "Reloaded.")
    tty.ask("", "[slow] mended")


def test_a_dead_extension_takes_its_dialog_along(rig, open_tty):
    source = """
        import asyncio, os
        def setup(pi):
            @pi.command("die")
            async def die(args, ctx):
                ctx.ui.set_status("k", "alive")
                asking = asyncio.ensure_future(ctx.ui.confirm("Still there?"))
                while not (ctx.data_dir / "die").exists():
                    (ctx.data_dir / "here").touch()
                    await asyncio.sleep(0.02)
                os._exit(1)
    """
    rig.extension("mortal.py", source)
    tty = open_tty(rig)
    tty.enter("/die")
    tty.see("Still there?")
    tty.until(lambda: list(rig.agent.rglob("here")))
    write(next(rig.agent.rglob("here")).with_name("die"), "")
    tty.gone("Still there?")
    tty.see("Extension mortal", "1 extension ok")
    assert "alive" not in tty.visible


def test_a_question_comes_before_the_screen_that_waits_for_it(rig, open_tty):
    source = """
        import asyncio

        def setup(pi):
            @pi.command("busy")
            async def busy(args, ctx):
                class Waiting:
                    def __init__(self, view): ...
                    def render(self, width):
                        return ["please wait"]

                screen = asyncio.ensure_future(ctx.ui.custom(Waiting))
                await asyncio.sleep(0.05)
                ctx.ui.notify((await pi.exec("echo", ["ot" + "ter"])).stdout)
                await screen
    """
    rig.extension("mine.py", source)
    tty = open_tty(rig)
    tty.type("/busy")
    tty.answer("run:echo", "\x1b[B\r")
    tty.see("otter", "please wait")


def test_screens_shortcuts_completions_and_the_draft(rig, open_tty):
    source = """
        class Keys:
            def __init__(self, view):
                self.keys = []
            def render(self, width):
                return [f"\\x1b[1mwidth {width}", repr(self.keys), *["filler"] * 200]
            def handle_input(self, data):
                self.keys.append(data)

        def setup(pi):
            @pi.shortcut("ctrl+alt+k")
            async def show(ctx):
                ctx.ui.set_editor_text(f"closed with {await ctx.ui.custom(Keys)}")

            for key in ("ctrl+u", "escape", "w"):
                pi.shortcut(key)(lambda ctx: ctx.ui.notify("stolen"))
            pi.command("help")(lambda args, ctx: ctx.ui.notify("stolen"))

            @pi.command("fruit", completions=lambda prefix: [x for x in ("apple", "pear") if x.startswith(prefix)])
            def fruit(args, ctx):
                ctx.ui.notify(f"ate {args}")
    """
    rig.extension("tools.py", source)
    tty = open_tty(rig)
    tty.press("w\x15/fruit p")
    tty.see("→ pear")
    tty.ask("\t", "[tools] ate pear")
    tty.ask("/help", "the key is reserved")

    tty.press("\x1b\x0b")
    tty.answer("│ width 83", "ab" + DOWN)
    tty.see("┌─ extension tools", r"['a', 'b', '\x1b[B']", "tools: ")
    assert tty.cell("width 83").bold
    tty.resize(70, 30)
    tty.see("width 63")
    tty.press(ESCAPE)
    tty.see("> closed with None", "tools changed the draft")
    assert "stolen" not in tty.text


def test_renderers_keep_their_place_and_a_stuck_one_is_passed_over(make_rig, open_tty):
    rig = make_rig({"calls": [["slow", {}], ["quick", {}]]}, {"text": "the end"})
    source = """
        import asyncio
        def setup(pi):
            pi.tool(name="slow", description="d")(lambda: "usual look")
            pi.tool(name="quick", description="d")(lambda: "hidden")
            pi.renderer("tool_result", "quick")(lambda result, width, expanded: [f"own look {expanded}"])

            @pi.renderer("tool_result", "slow")
            async def never(result, width, expanded):
                await asyncio.Event().wait()
    """
    rig.extension("painter.py", source)
    tty = open_tty(rig)
    tty.ask("go", "the end")
    tty.see("usual look", "┌ extension painter", "│ own look False")
    tty.press("\x0f")
    tty.see("own look True", "the end")
    assert tty.text.index("usual look") < tty.text.index("own look") < tty.text.index("the end")


def test_the_manager_shows_restarts_and_disables(rig, open_tty):
    source = """
        import os
        def setup(pi):
            print("a log line")
            pi.on("session_start", lambda event, ctx: ctx.ui.set_status("pid", f"pid {os.getpid()}."))
    """
    rig.extension("worker.py", source)
    tty = open_tty(rig, rows=40)
    tty.see("[worker] pid ")
    status = next(row for row in tty.rows if "] pid " in row)
    tty.enter("/extensions")
    tty.answer("s CPU", "\r")
    tty.see("running, process", "Permissions", "steer", " MB", "ms median", "[worker] a log line")
    tty.answer("Leave it", "restart\r")
    tty.until(lambda: "] pid " in tty.visible and status not in tty.visible)
    tty.enter("/extensions worker")
    tty.answer("Leave it", "disable\r")
    tty.see("1 disabled")
    assert "] pid " not in tty.visible


def test_changed_replies_and_custom_messages_and_entries(make_rig, open_tty):
    rig = make_rig({"text": "a rude word"})
    source = """
        def setup(pi):
            @pi.on("message_end")
            def polish(event, ctx):
                if event.message.role == "assistant":
                    event.message.content[0].text = "a kind word"

            @pi.command("note")
            def note(args, ctx):
                pi.append_entry("tally", 7)
                pi.send_message({"custom_type": "memo", "content": "shown memo"})
                pi.send_message({"custom_type": "memo", "content": "hidden memo", "display": False})

            pi.renderer("entry", "tally")(lambda entry, width, expanded: [f"tally is {entry.data}"])
    """
    rig.extension("notes.py", source)
    tty = open_tty(rig)
    tty.ask("go", "a kind word")
    tty.see("The reply was changed")
    tty.ask("/note", "shown memo")
    tty.see("│ tally is 7")
    tty.quit()

    tty = open_tty(rig, "--continue")
    tty.see("a kind word", "│ tally is 7", "Extension message: memo")
    assert "rude" not in tty.text and "hidden memo" not in tty.text


def test_a_shell_command_that_an_extension_drafted_needs_a_yes(rig, open_tty):
    source = "def setup(pi):\n    pi.command('draft')(lambda args, ctx: ctx.ui.set_editor_text('!touch ran'))"
    rig.extension("drafter.py", source)
    tty = open_tty(rig)
    for keys, runs in (("\r", False), (DOWN + "\r", True)):
        tty.enter("/draft")
        tty.see("> !touch ran")
        time.sleep(SETTLE_SECONDS)
        tty.press("\r")
        tty.answer("put into your draft", keys)
        tty.until(lambda runs=runs: "✓ !touch ran" in tty.visible if runs else "pi-sandbox asks" not in tty.visible)
        tty.idle()
        assert (rig.project / "ran").exists() == runs


def test_status_and_widgets_come_back_after_a_restart(rig, open_tty):
    source = """
        import os
        def setup(pi):
            @pi.on("session_start")
            def show(event, ctx):
                with open(ctx.data_dir / "starts", "a") as file:
                    file.write("x")
                    count = file.tell()
                ctx.ui.set_status("k", f"status {count}")
                ctx.ui.set_widget("k", [f"widget {count}"])
            pi.command("die")(lambda args, ctx: os._exit(1))
    """
    rig.extension("mortal.py", source)
    tty = open_tty(rig)
    tty.see("status 1", "widget 1")
    tty.enter("/die")
    tty.see("status 2", "widget 2", "1 extension ok")
    tty.enter("/extensions mortal")
    tty.answer("Leave it", "Restart\r")
    tty.see("status 3", "widget 3")
    tty.enter("/reload")
    tty.see("status 4", "widget 4")
    tty.enter("/new")
    tty.see("status 5", "widget 5")
