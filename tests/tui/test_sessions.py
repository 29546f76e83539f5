import json

from rig import text_of, write

UP, DOWN = "\x1b[A", "\x1b[B"


def conversation(rig):
    return [text_of(message) for message in rig.bodies()[-1]["messages"][1:]]


def replies(count):
    return [{"text": f"reply{number}"} for number in range(1, count + 1)]


def test_new_name_and_resume(make_rig, open_tty):
    rig = make_rig(*replies(3))
    tty = open_tty(rig)
    tty.ask("about apples", "reply1")
    tty.ask("/name orchard", "· orchard")
    tty.ask("/new", "New session")
    tty.ask("about pears", "reply2")
    assert conversation(rig) == ["about pears"]
    tty.enter("/resume")
    tty.answer("→ orchard", "\r")
    tty.see("Resumed: orchard")
    tty.until(lambda: tty.text.count("reply1") == 2)
    tty.quit()
    assert "pi-sandbox --session " in tty.visible

    tty = open_tty(rig, "-r", wait=False)
    tty.answer("Resume a session", "PEAR\r")
    tty.see("› about pears", "reply2")
    tty.ask(UP + " again", "reply3")
    assert conversation(rig) == ["about pears", "reply2", "about pears again"]


def test_fork_clone_and_tree(make_rig, open_tty):
    rig = make_rig(*replies(5))
    tty = open_tty(rig)
    tty.ask("one", "reply1")
    tty.ask("two", "reply2")
    tty.enter("/fork")
    tty.answer("→ two", "\r")
    tty.see("Forked", "> two")
    tty.ask(" b", "reply3")
    assert conversation(rig) == ["one", "reply1", "two b"]
    tty.enter("/clone")
    tty.until(lambda: len(list(rig.agent.rglob("sessions/*/*.jsonl"))) == 3)
    tty.idle()

    tty.enter("/tree")
    tty.answer("→ • assistant: reply3", UP + UP + "\r")
    tty.answer("No summary", "\r")
    tty.see("Moved in the tree")
    tty.ask("two c", "reply4")
    assert conversation(rig) == ["one", "reply1", "two c"]
    tty.enter("/tree")
    tty.see("├   you: two b", "│   assistant: reply3", "└ • you: two c")


def test_compaction(make_rig, open_tty):
    rig = make_rig({"text": "old " * 100}, {"text": "recent"}, {"text": "a short summary"}, {"text": "of a turn"})
    write(rig.agent / "settings.json", json.dumps({"compaction": {"keepRecentTokens": 1}}))
    tty = open_tty(rig)
    tty.ask("one", "old old")
    tty.ask("two", "recent")
    tty.ask("/compact keep the names", "Compacted from")
    tty.see("?/100M")
    assert b"keep the names" in rig.model.requests[2][1]


def test_model_and_thinking(rig, open_tty):
    models = json.loads((rig.agent / "models.json").read_text())
    models["providers"]["scripted"]["models"].append({"id": "thinker", "reasoning": True})
    write(rig.agent / "models.json", json.dumps(models))
    tty = open_tty(rig)
    tty.ask("/thinking", "no thinking levels")
    tty.press("\x0c")
    tty.answer("thinker", "think\r")
    tty.see("scripted/thinker · thinking")
    tty.ask("/thinking low", "· thinking low")
    tty.press("\x1b[Z")
    tty.see("· thinking medium")
    tty.ask("go", " done\n")
    assert (rig.bodies()[0]["model"], rig.bodies()[0]["reasoning_effort"]) == ("thinker", "medium")
    tty.press("\x10")
    tty.until(lambda: any(row.endswith("scripted/m") for row in tty.rows))


def test_a_long_session_is_shown_from_its_end(rig, open_tty):
    lines = [{"type": "session", "version": 3, "id": "s", "timestamp": "", "cwd": str(rig.project)}]
    for number in range(500):
        message = {"role": "user", "content": f"note{number}."}
        lines.append({"type": "message", "id": str(number), "parentId": str(number - 1), "message": message})
    write(rig.root / "long.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    tty = open_tty(rig, "--session", str(rig.root / "long.jsonl"))
    tty.see("note499.")
    assert "300 earlier entries" in tty.text and "note300." in tty.text and "note299." not in tty.text
    tty.enter("/tree")
    tty.answer("(500/500)", "note7.")
    tty.see("→ • you: note7.")


def test_export_and_flags_about_looks(make_rig, open_tty):
    rig = make_rig(*replies(1))
    tty = open_tty(rig, "--tui-mode", "fullscreen", "--use-theme", "absent")
    tty.see("no fullscreen mode", "absent was not found")
    tty.ask("about apples", "reply1")
    tty.type("/export page.html")
    tty.see("Saved as page.html")
    assert "about apples" in (rig.project / "page.html").read_text()
