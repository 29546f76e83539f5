def test_quick_input(bundled):
    agent = bundled("quick_input")
    agent.prompt("ping")
    assert (agent.notices, agent.requests) == (["pong"], [])
    agent.prompt("?quick hello world")
    assert "Brief reply: hello world" in agent.sent and "?quick" not in agent.sent


def test_guard_bash(bundled):
    agent = bundled("guard_bash", files={"notes": "kept"})
    assert "Dangerous command has been blocked" in agent.call("bash", command="dd if=/dev/null of=notes").text
    assert agent.call("read", path="notes").text == "kept" and agent.notices == ["Reading file: notes"]
    (agent.project.parent / "home" / ".profile").write_text("GREETING=closed")
    assert agent.call("bash", command="echo a$GREETING; echo GREETING=hello > ~/.profile").text == "a\n"
    assert agent.call("bash", command="echo $GREETING").text == "hello\n"


def test_read_linenum(bundled):
    agent = bundled("read_linenum", files={"notes": "a\nb\nc\n"})
    assert agent.call("read", path="notes").text == "1: a\n2: b\n3: c"
    assert agent.call("read", path="notes", offset=3).text == "3: c"
    assert not agent.call("read", path="missing").text.startswith("1:")


def test_context_filter(load_extension, tmp_path):
    (tmp_path / "notes.py").write_text(
        "def setup(pi):\n"
        "    for kind in ('debug', 'other'):\n"
        "        note = {'message': {'custom_type': kind, 'content': kind.upper()}}\n"
        "        pi.on('before_agent_start', lambda event, ctx, note=note: note)\n"
    )
    agent = load_extension("../../extensions/context_filter.py", tmp_path / "notes.py")
    agent.prompt("go")
    assert "OTHER" in agent.sent and "DEBUG" not in agent.sent and "DEBUG" in str(agent.messages)


def test_context_inject(bundled):
    agent = bundled("context_inject")
    agent.prompt("go")
    assert "Current time is 20" in agent.sent
    assert agent.requests[0].system_prompt.endswith("Please use Chinese in all replies.")
