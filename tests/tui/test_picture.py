"""The scene in docs/terminal.png. With PI_SANDBOX_TEST_PICTURE=docs/terminal.png, the screen is saved there."""

import os
import shutil

from PIL import Image, ImageDraw, ImageFont

from rig import write

BACKGROUND, FOREGROUND = "#16191d", "#dfe3e8"
GUARD = """
def setup(pi):
    @pi.on("tool_call")
    async def confirm_push(event, ctx):
        command = event.input.get("command", "")
        if "git push" in command and not await ctx.ui.confirm("Push to the remote?", command):
            return {"block": True, "reason": "Declined"}
"""
TEST = "from prices import total\n\nassert total([2, 3], 0.5) == 7.5\nprint('1 passed')\n"
EDIT = {"path": "prices.py", "edits": [{"oldText": "(1 - tax)", "newText": "(1 + tax)"}]}
SUMMARY = "The test passes now:\n\n```python\nassert total([2, 3], 0.5) == 7.5\n```"
REPLIES = [
    {"text": "`total` **subtracts** the tax where it should add it.", "calls": [["edit", EDIT]]},
    {"calls": [["bash", {"command": "python3 -B test_prices.py"}]]},
    {"text": SUMMARY, "calls": [["bash", {"command": "git push origin main"}]], "tokens": 2400},
]


def save(screen, path):
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", 20) for face in ("", "-Bold")]
    width, height, margin = 12, 24, 16
    image = Image.new("RGB", (screen.columns * width + 2 * margin, screen.lines * height + 2 * margin), BACKGROUND)
    draw = ImageDraw.Draw(image)
    cells = [(x, y, screen.buffer[y][x]) for y in range(screen.lines) for x in range(screen.columns)]
    cells = [(margin + x * width, margin + y * height, cell) for x, y, cell in cells]
    for x, y, cell in cells:
        draw.rectangle((x, y, x + width - 1, y + height - 1), BACKGROUND if cell.bg == "default" else f"#{cell.bg}")
    for x, y, cell in cells:
        draw.text((x, y), cell.data, FOREGROUND if cell.fg == "default" else f"#{cell.fg}", fonts[cell.bold])
    image.quantize(128).save(path, optimize=True)


def test_the_pictured_scene(make_rig, open_tty):
    rig = make_rig(*REPLIES)
    rig.project = shutil.move(rig.project, rig.home / "shop")
    rig.env["COLORTERM"] = "truecolor"
    rig.extension("confirm_push.py", GUARD)
    write(rig.agent / "models.json", (rig.agent / "models.json").read_text().replace("100000000", "200000"))
    write(rig.project / "prices.py", "def total(prices, tax):\n    return sum(prices) * (1 - tax)\n")
    write(rig.project / "test_prices.py", TEST)
    tty = open_tty(rig, columns=96, rows=36)
    tty.enter("Fix the failing test and push")
    tty.see("✓ edit prices.py", "$ python3", "1.2%/200k", "Push to the remote?", "esc cancel")
    if path := os.environ.get("PI_SANDBOX_TEST_PICTURE"):
        save(tty.screen, path)
