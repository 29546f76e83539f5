"""A worker that falls behind still acts on what the user did in the order they did it."""

import psutil
import pytest

from typescript.support import extension

PYTHON = """
class Screen:
    def __init__(self, view): ...
    def render(self, width):
        return ["Ready?"]

def setup(pi):
    saved = []

    @pi.command("open")
    async def show(args, ctx):
        await (ctx.ui.custom(Screen) if args == "screen" else ctx.ui.confirm("Ready?"))
        saved.append(args)

    pi.command("check")(lambda args, ctx: ctx.ui.notify(f"saved <{''.join(saved)}>"))
"""
TYPESCRIPT = extension("""
let saved = "";
pi.registerCommand("open", { async handler(args, ctx) {
  await (args === "screen" ? ctx.ui.custom(() => ({ render: () => ["Ready?"] })) : ctx.ui.confirm("Ready?", ""));
  saved = args;
} });
pi.registerCommand("check", { handler: (_, ctx) => ctx.ui.notify(`saved <${saved}>`) });
""")


@pytest.mark.parametrize("panel", ["screen", "dialog"])
@pytest.mark.parametrize(
    ("name", "source"),
    [
        pytest.param("mine.py", PYTHON, id="python"),
        pytest.param("mine.ts", TYPESCRIPT, id="typescript", marks=pytest.mark.typescript),
    ],
)
def test_what_follows_a_closed_panel_runs_before_the_next_command(rig, open_tty, name, source, panel):
    rig.extension(name, source)
    tty = open_tty(rig)
    tty.enter(f"/open {panel}")
    tty.see("Ready?", "esc c")
    # Stopped, the worker finds the panel's answer and the command in one read.
    children = psutil.Process(tty.child.pid).children(recursive=True)
    for child in children:
        child.suspend()
    try:
        tty.press("\x1b")
        tty.gone("Ready?")
        tty.enter("/check")
        tty.press("next")
        tty.see("> next")
    finally:
        for child in children:
            child.resume()
    tty.see("saved <")
    assert f"saved <{panel}>" in tty.visible
