"""In tmux, which wraps its screen and scrollback anew on a resize. The emulator of the other tests does not."""

import re
import shutil
import subprocess
import time

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


@pytest.fixture
def open_tmux(tmp_path_factory):
    servers = []

    def start(rig):
        socket = tmp_path_factory.mktemp("tmux") / "s"

        def tmux(*arguments):
            command = ["tmux", "-u", "-f", "/dev/null", "-S", socket, *arguments]
            return subprocess.check_output(command, cwd=rig.project, env=rig.env, text=True)

        tmux("new-session", "-d", "-x", "100", "-y", "24", *rig.command)
        servers.append(tmux)
        return tmux

    yield start
    for tmux in servers:
        tmux("kill-server")


def until(tmux, condition):
    """The scrollback and the screen, with wrapped rows joined."""
    deadline = time.monotonic() + 30
    while not condition(text := tmux("capture-pane", "-p", "-J", "-S", "-")):
        assert time.monotonic() < deadline, text
        time.sleep(0.02)
    return text


def editor_fits(text, columns):
    return re.search(f"^─{{{columns - 1}}} *\n>", text, re.MULTILINE)


def test_resizing_repeats_and_loses_nothing(make_rig, open_tmux):
    words = [f"w{n}" for n in range(900)]
    rig = make_rig({"text": "\n\n".join(" ".join(words[n : n + 30]) for n in range(0, 900, 30))})
    tmux = open_tmux(rig)
    until(tmux, lambda text: "tools: " in text)
    tmux("send-keys", "go", "Enter")
    until(tmux, lambda text: re.search("(?s)w899.*↓5", text) and "esc to stop" not in text)

    for columns, rows in ((70, 24), (120, 24), (50, 16), (49, 40), (110, 20)):
        tmux("resize-window", "-x", str(columns), "-y", str(rows))
        text = until(
            tmux, lambda text, width=columns: editor_fits(text, width) and re.findall(r"\bw\d+", text) == words
        )
        assert (text.count("tools: "), len(re.findall("─+", text))) == (1, 2), text


def test_an_editor_at_the_top_of_the_screen_is_not_copied_into_the_scrollback(rig, open_tmux):
    tmux = open_tmux(rig)
    until(tmux, lambda text: "tools: " in text)
    for columns in (40, 30, 100):
        tmux("resize-window", "-x", str(columns))
        text = until(tmux, lambda text, width=columns: editor_fits(text, width))
        assert text.count("tools: ") == 1, text
