import json

KEY = "sk-typed-$HOME-secret!"


def test_a_first_run_logs_in_and_out_with_no_restart(make_rig, open_tty):
    rig = make_rig({"calls": [["bash", {"command": "cat ~/.pi/agent/auth*"}]]}, {"text": "The answer."})
    del rig.command[1:], rig.env["SCRIPTED_KEY"]
    tty = open_tty(rig)
    tty.see("/login")
    tty.enter("/login scripted")
    tty.answer("API key for scripted", KEY + "\r")
    tty.see("Model: scripted/m")
    tty.ask("hello", "The answer.")
    assert rig.model.requests[0][0]["authorization"] == f"Bearer {KEY}"
    assert (rig.agent / "auth.json").stat().st_mode & 0o777 == 0o600
    holders = [path.name for path in rig.root.rglob("*") if path.is_file() and b"sk-typed" in path.read_bytes()]
    assert holders == ["auth.json"] and b"sk-typed" not in tty.raw + rig.model.requests[1][1]
    tty.type("/logout scripted")
    tty.see("Removed the stored key")
    tty.enter("again")
    tty.see("There is no API key for scripted")
    assert json.loads((rig.agent / "auth.json").read_text()) == {} and len(rig.model.requests) == 2


def test_a_key_typed_after_the_command_is_not_kept(rig, open_tty):
    tty = open_tty(rig)
    tty.enter("/login openai sk-inline")
    tty.see("never a key")
    tty.press("\x1b[A" + "typed next")
    tty.see("typed next")
    assert "sk-inline" not in tty.text and not (rig.agent / "auth.json").exists()


def test_a_subscription_is_explained_and_not_replaced_unasked(rig, open_tty):
    stored = '{"anthropic": {"type": "oauth", "access": "a"}}'
    (rig.agent / "auth.json").write_text(stored)
    tty = open_tty(rig)
    tty.enter("/login anthropic")
    tty.answer("Replace Pi's sign-in", "\x1b")
    tty.gone("Replace Pi's sign-in")
    tty.enter("/login openai-codex")
    tty.see("Error: Subscription sign-in")
    assert (rig.agent / "auth.json").read_text() == stored
