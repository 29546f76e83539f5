"""Pastes, characters of several code points, and keybindings.json."""

import json
import re

import pytest

from pi_core.frontends.tui.completion import Completer
from pi_core.frontends.tui.editor import Editor
from pi_core.frontends.tui.field import Field
from pi_core.frontends.tui.keymap import load_keymap
from pi_core.frontends.tui.keys import Key, KeyDecoder
from rig import text_of, write

DOWN, UP = "\x1b[B", "\x1b[A"
CLUSTERS = ["👨\u200d👩\u200d👧", "👍🏽", "🇩🇪", "e\u0301", "1\ufe0f\u20e3", "\u1112\u1161\u11ab"]


def bracketed(text):
    return f"\x1b[200~{text}\x1b[201~"


def last_prompt(rig):
    return text_of(rig.bodies()[-1]["messages"][-1])


def decoded(*reads):
    decoder = KeyDecoder()
    return [key for data in reads for key in decoder.feed(data)] + decoder.flush()


@pytest.mark.parametrize("wrap", [bracketed, str])
@pytest.mark.parametrize("end", ["\n", "\x1b[106;5u", "\x1b[27;5;106~"])
def test_pasted_line_ends_stay_line_ends(wrap, end):
    assert decoded(wrap(f"one{end}two\x1b[105;5u{end}")) == [Key("paste", "one\ntwo\t\n")]


def test_lines_that_come_at_once_are_one_paste_and_one_line_is_typing():
    assert decoded("!a\r\n\r\nb", "c", "\r") == [Key("paste", "!a\r\n\r\nbc\r")]
    assert decoded("\r!touch x\r") == [Key("paste", "\r!touch x\r")]
    assert [key.name for key in decoded("hello\r", "\rx")] == ["text", "enter", "enter", "text"]


def test_only_a_mark_that_comes_alone_is_typed():
    assert decoded("!", "\x1b[33;2u") == [Key("text", "!")] * 2
    for data in ("!w", "!\x05ls\r", "x!ls\x01", bracketed("a") + "\x15!"):
        assert [key.name for key in decoded(data) if "!" in key.data] == ["paste"]


@pytest.mark.parametrize(
    ("keys", "origin"),
    [
        ([("text", "!"), ("paste", "make test")], "typed"),
        ([("paste", "log"), ("home", ""), ("text", "!")], "typed"),
        ([("text", "/model x")], "typed"),
        ([("paste", "!ls"), ("text", " -l")], "pasted"),
        ([("text", "x"), ("paste", "!ls"), ("home", ""), ("delete", "")], "pasted"),
        ([("text", "!"), ("home", ""), ("paste", "/new ")], "pasted"),
        ([("paste", "!ls"), ("ctrl+u", ""), ("ctrl+y", "")], "pasted"),
        ([("paste", "!ls"), ("ctrl+u", ""), ("text", "!"), ("ctrl+-", ""), ("ctrl+-", "")], "pasted"),
        ([("paste", "!ls"), ("up", ""), ("down", "")], "pasted"),
    ],
)
def test_the_editor_knows_who_wrote_the_first_character(tmp_path, monkeypatch, keys, origin):
    monkeypatch.setattr("anyio.CancelScope", lambda: type("Scope", (), {"cancel": list})())
    editor = Editor(Completer(tmp_path, list, None), lambda *_: None, list)
    editor.remember("earlier")
    for key in keys:
        editor.press(Key(*key))
    draft = editor.take()
    assert (draft.text[0] in "!/", draft.origin) == (True, origin)


def test_pasted_text_is_no_command_unasked(rig, open_tty):
    tty = open_tty(rig)
    log = "! Undefined control sequence.\rtouch ran\r"
    for count, (paste, sent) in enumerate(((bracketed(log), log), (log, log), ("/quit\rnow", " /quit\rnow")), 1):
        tty.press(paste)
        tty.see(f"> {sent.split()[0]}")
        tty.press("\r")
        tty.until(lambda count=count: len(rig.model.requests) == count)
        assert last_prompt(rig) == sent.replace("\r", "\n").rstrip()
        tty.until(lambda count=count: tty.text.count("done") == count)
        tty.idle()

    tty.press(bracketed("!touch ran") + "\r")
    tty.answer("This was pasted", "\r")
    tty.until(lambda: len(rig.model.requests) == 4)
    tty.idle()
    tty.press(UP + "\r")
    tty.until(lambda: tty.text.count("done") == 5)
    tty.idle()
    assert last_prompt(rig) == "!touch ran" and not (rig.project / "ran").exists()

    tty.press("!touch ran\r")
    tty.answer("Run it outside the sandbox", DOWN + "\r")
    tty.see("✓ !touch ran", "Took 0.")
    assert (rig.project / "ran").exists() and tty.raw.count(b"\a\x1b") >= 2

    tty.ask("/modle", "Did you mean /model?")
    tty.see("> /modle")
    assert len(rig.model.requests) == 5


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_edits_never_split_a_character(cluster):
    def after(text, *names):
        field = Field(text)
        for name in names:
            field.press(Key(name, "|"))
        return field.text

    assert after(cluster * 2, "backspace") == after(cluster * 2, "home", "delete") == cluster
    assert after(cluster * 2, "left", "text") == after(cluster * 2, "home", "right", "text") == f"{cluster}|{cluster}"
    assert after(f"a {cluster * 2} ", "ctrl+w") == "a "
    assert after(f"{cluster * 2} a", "home", "alt+d") == " a"
    assert after(f"{cluster}\nx", "up", "text") == f"|{cluster}\nx"


def test_a_word_with_accents_is_one_word():
    field = Field("le résume\u0301")
    field.press(Key("ctrl+w", ""))
    assert field.text == "le "


def test_keybindings_replace_the_usual_keys(rig, open_tty):
    keys = {"$schema": "x", "tui.input.submit": "Ctrl+S", "tui.input.newLine": ["enter"], "app.exit": []}
    keys |= {"tui.editor.deleteWordBackward": "ctrl+b", "tui.select.down": "ctrl+n", "app.tree.editLabel": "shift+l"}
    write(rig.agent / "keybindings.json", "\ufeff" + json.dumps(keys))
    tty = open_tty(rig, rows=60)
    tty.press("\x04one\x17 two\x02\r")
    tty.see("> one")
    tty.press("three\x13")
    tty.see(" done\n")
    assert last_prompt(rig) == "one \nthree"
    tty.press("/hotkeys\x13")
    tty.see("keybindings.json")
    assert re.search("ctrl\\+s +Send", tty.text) and re.search("ctrl\\+b +Delete word backward", tty.text)
    tty.press("/settings\x13")
    tty.answer("→ theme", "\x0e\r")
    tty.see("→ scripted/m")


@pytest.mark.parametrize("value", ["control+x", 5, [None], "ctrl+", ""])
def test_a_wrong_key_is_named(tmp_path, value):
    write(tmp_path / "keybindings.json", json.dumps({"app.exit": value, "newline": "f3", "app.clear": "f2"}))
    said = []
    keymap = load_keymap(tmp_path, said.append)
    assert "is no key for app.exit" in said[0] and "Write tui.input.newLine" in said[1]
    assert (keymap.keys("app.exit"), keymap.keys("app.clear")) == (["ctrl+d"], ["f2"])


def test_a_line_that_comes_with_its_end_does_no_harm_unasked(rig, open_tty):
    source = """
        # /// script
        # [tool.pi]
        # permissions = [%s]
        # ///
        def setup(pi):
            pi.command("%s")(lambda args, ctx: ctx.ui.notify("It ran"))
        """
    rig.extension("ship.py", source % ('"run:git"', "ship"))
    rig.extension("greet.py", source % ("", "greet"))
    (rig.agent / "auth.json").write_text('{"groq": {"type": "api_key", "key": "k"}}')
    tty = open_tty(rig)
    for line in ("/logout groq", "/undo --yes", "/export a.html", "/sandbox revoke all", "/mcp logout a", "/ship"):
        tty.press(f"{line}\r\r")
        tty.answer("This was pasted", "\x1b")
        tty.until(lambda: "This was pasted" not in tty.visible)
        tty.see(f"> {line}")
        tty.press("\x15")
        tty.until(lambda line=line: f"> {line}" not in tty.visible)
    assert "groq" in (rig.agent / "auth.json").read_text() and "It ran" not in tty.visible
    tty.ask("/greet", "It ran")
    tty.ask("/sandbox", "Tool access")
    tty.type("/logout groq")
    tty.see("Removed the stored key")
