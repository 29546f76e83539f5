import base64
import json
import re

from rig import text_of, write

ESCAPE, UP, ALT_ENTER, ALT_UP = "\x1b", "\x1b[A", "\x1b\r", "\x1b[1;3A"
ANSWER = """# Fixed

It was **subtracting** a `List<int>`; see [docs](https://example.com/d).

1. first 日本語
2. second

```python
def add(a, b):
    return a + b
```

| name | value |
|---|---|
| alpha | 1 |
"""


def prompts(rig):
    return [text_of(message) for message in rig.bodies()[-1]["messages"] if message["role"] == "user"]


def sse(*deltas):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    return {"raw": "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"}


def test_tools_diffs_and_markdown(make_rig, open_tty):
    edit = {"path": "app.py", "edits": [{"oldText": "a - b", "newText": "a + b"}]}
    rig = make_rig({"calls": [["edit", edit], ["bash", {"command": "seq 101 130"}]]}, {"text": list(ANSWER)})
    write(rig.project / "app.py", "total = a - b\n")
    tty = open_tty(rig, rows=50)
    tty.ask("fix it", "alpha")

    tty.see("› fix it", "✓ edit app.py", "✓ $ seq 101 130", "130", "earlier lines", "Took ", "↑20 ↓10", "scripted/m")
    tty.see("It was subtracting a List<int>; see docs (https://example.com/d).", "1. first 日本語", "│ alpha │ 1")
    assert tty.cell("total = a - b").fg != tty.cell("total = a + b").fg != "default"
    assert tty.cell("subtracting").bold
    assert tty.cell("def add").fg != tty.cell("add(a").fg

    assert "105" not in tty.text
    tty.press("\x0f")
    tty.until(lambda: "105" in tty.text and "alpha" in tty.visible)
    assert tty.text.count("✓ $ seq") == 1


def test_a_long_answer_reaches_the_scrollback_once_and_in_order(make_rig, open_tty):
    lines = [f"para{n}\n\n" for n in range(30)] + [f"- item{n}\n" for n in range(60)]
    lines += ["```\n", *(f"code{n}\n" for n in range(120))]
    tty = open_tty(make_rig({"text": lines, "stall": True}), rows=16)
    tty.enter("go")
    tty.see("code119", "esc to stop")
    numbered = r"(?:para|item|code)\d+"
    assert re.findall(numbered, tty.text) == re.findall(numbered, "".join(lines))


def test_output_is_live_and_escape_stops_the_tool(make_rig, open_tty):
    rig = make_rig({"calls": [["bash", {"command": "echo half$((1+1)); sleep 60"}]]})
    tty = open_tty(rig)
    tty.enter("go")
    tty.see("○ $ echo", "half2")
    tty.press(ESCAPE)
    tty.see("✗ $ echo")
    tty.idle()


def test_thinking_is_shown_and_can_be_hidden(make_rig, open_tty):
    tty = open_tty(make_rig(sse({"reasoning_content": "pondering deeply"}, {"content": "the answer"})))
    tty.ask("go", "the answer")
    assert tty.cell("pondering deeply").italics
    tty.press("\x14")
    tty.see("Thinking…", "the answer")
    assert "pondering" not in tty.text


def test_queued_messages_are_shown_and_come_back_on_escape(make_rig, open_tty):
    rig = make_rig({"text": "working on it", "stall": True})
    tty = open_tty(rig)
    tty.enter("go")
    tty.see("working on it")
    tty.enter("left")
    tty.see("Steer: left")
    tty.press("later" + ALT_ENTER)
    tty.see("Steer: left", "Follow-up: later")
    tty.press(ALT_UP)
    tty.see("> left", "  later")
    tty.press("\r")
    tty.see("Steer: left later")
    tty.press(ESCAPE)
    tty.see("Stopped.", "> left")
    assert len(rig.bodies()) == 1


def test_steering_comes_before_a_follow_up(make_rig, open_tty):
    rig = make_rig({"calls": [["bash", {"command": "until [ -e go ]; do sleep 0.05; done"}]]}, {"text": "one"})
    tty = open_tty(rig)
    tty.enter("start")
    tty.see("○ $ until")
    tty.press("later" + ALT_ENTER + "now\r")
    tty.see("2 queued")
    write(rig.project / "go", "")
    tty.see("› later")
    tty.until(lambda: len(rig.model.requests) == 3)
    assert prompts(rig) == ["start", "now", "later"]


def test_editing_history_paste_and_completion(rig, open_tty):
    write(rig.project / "src" / "deep" / "my module.py", "")
    tty = open_tty(rig)
    pasted = "\r".join(f"line {n}" for n in range(50))
    tty.press(f"one wrong\x17two\nthree\x1b[27;2;13~\x1b[200~{pasted}\x1b[201~ @mymod")
    tty.see("[paste #1, 50 lines]", "→ src/deep/my module.py")
    tty.ask("\t", " done\n")
    sent = "one two\nthree\n" + pasted.replace("\r", "\n") + ' @"src/deep/my module.py"'
    assert prompts(rig) == [sent]

    tty.press(UP + "\r")
    tty.until(lambda: len(rig.model.requests) == 2)
    assert prompts(rig) == [sent, sent]
    tty.press("/sess")
    tty.see("→ session")
    tty.ask("", "2 yours")


def test_shell_commands(rig, open_tty):
    tty = open_tty(rig)
    tty.ask("!echo open$((1+1))", "open2")
    tty.ask("!!echo private$((1+1)); exit 3", "Exit status 3")
    tty.enter("!echo slow$((1+1)); sleep 60")
    tty.see("slow2")
    tty.press(ESCAPE)
    tty.see("Stopped.")
    tty.ask("go", " done\n")
    sent = "".join(prompts(rig))
    assert "open2" in sent and "private2" not in sent


def test_a_retry_is_shown_and_can_be_stopped(make_rig, open_tty):
    tty = open_tty(make_rig({"status": 529, "error": "overloaded", "headers": {"retry-after": "50"}}))
    tty.enter("go")
    tty.see("overloaded", "Retry 1 of")
    tty.press(ESCAPE)
    tty.idle()


def test_others_text_cannot_act_on_the_terminal(make_rig, open_tty):
    evil = "\x1b]0;EVIL\x07\x1b]52;c;RVZJTA==\x07\x1b[2J\x1b[?1049h\x9b2J\x07\x08\u202e"
    markdown = (
        f"a{evil}b [red]c[/red] &#27;[?1049h &#13;&#x202e; [d](http://x/{evil}) <ansired>e\n\n```{evil}\n{evil}\n"
    )
    calls = [["bash", {"command": f"cat evil.txt # {evil}"}], [f"no{evil}", {evil: evil}]]
    rig = make_rig({"text": list(markdown), "calls": calls}, {"status": 400, "error": f"bad{evil}"})
    write(rig.project / "evil.txt", f"file{evil}text")
    write(rig.project / f"name{evil}", "")
    rig.extension(
        "loud.py",
        f"""
        def setup(pi):
            @pi.on("session_start")
            def start(event, ctx):
                ctx.ui.notify({evil + "notice"!r})
                ctx.ui.set_status("k", {evil + "status"!r})
                ctx.ui.set_widget("k", [{evil + "widget"!r}, "\\x1b[38;2;999;0;0m\\x01\\x1b[2J\\x02odd"])
                ctx.ui.set_title({evil + "title"!r})
        """,
    )
    for arguments in (["--name", f"s{evil}", f"go{evil}"], ["--continue"]):
        tty = open_tty(rig, *arguments, rows=60)
        tty.see("[red]c[/red]", "<ansired>e", "file2Jtext", "notice", "status", "widget", "odd", "Error:")
        tty.see(r"cat evil.txt # \x1b]0;EVIL\x07")
        tty.press("@")
        tty.see("→ evil.txt")
        titles = re.findall(rb"\x1b\]2;([^\x07]*)\x07", tty.raw)
        assert titles[-1] == b"[loud] 2Jtitle"
        rest = re.sub(rb"\x1b\]2;[^\x07\x1b]*\x07", b"", tty.raw)
        for sequence in ("\x1b]", "\x1b[2J", "\x1b[?1049", "\x9b", "\x07", "\u202e"):
            assert sequence.encode() not in rest
        tty.press("\x15")
        tty.quit()


def test_expanding_repeats_only_what_it_changes(make_rig, open_tty):
    answer = [f"para{n}" for n in range(30)]
    rig = make_rig({"calls": [["bash", {"command": "seq 101 110"}]]}, {"text": "\n\n".join(answer)})
    tty = open_tty(rig, rows=24)
    tty.ask("go", "para29")
    for _ in range(2):
        tty.press("\x0f")
        tty.see("From further up", "103")
        assert tty.text.count("103") == 1
        tty.press("\x0f")
        tty.gone("From further up")
        tty.see("para29")
        assert re.findall(r"para\d+", tty.text) == answer
        assert (tty.text.count("› go"), tty.text.count("$ seq")) == (1, 1)


def test_copy_hands_the_last_answer_to_the_terminal(make_rig, open_tty):
    tty = open_tty(make_rig({"text": "# Café\n\nrun \x1b[201~this"}))
    tty.ask("/copy", "no answer to copy")
    tty.ask("go", "run this")
    tty.ask("/copy", "clipboard")
    copied = re.findall(rb"\x1b\]52;c;([^\x07]*)\x07", tty.raw)
    assert [base64.b64decode(data).decode() for data in copied] == ["# Café\n\nrun this"]


def test_the_menu_shows_a_templates_argument_hint(rig, open_tty):
    write(rig.agent / "prompts" / "review.md", '---\ndescription: Look it over\nargument-hint: "<file>"\n---\n$1')
    tty = open_tty(rig)
    tty.press("/revi")
    tty.see("[prompt] <file> Look it over")
