"""Each member of the API, through a real worker. Refusals are in test_permissions.py."""

import shutil

import pytest

from pi_sandbox.library import UserError


def heard(agent):
    return [notice for notice in agent.notices if not notice.startswith("= ")]


def test_facts_about_the_agent(worker):
    agent = worker()
    assert agent.do("str(ctx.cwd), ctx.mode, ctx.has_ui, ctx.model.provider") == (
        str(agent.project),
        "print",
        False,
        "replay",
    )
    assert agent.do("await ctx.is_idle(), await ctx.has_pending_messages(), ctx.signal.aborted") == (True, False, False)
    assert agent.do("await ctx.is_project_trusted(), await pi.get_thinking_level()") == (True, "off")
    assert agent.do("[model.provider for model in await ctx.list_models()]") == ["replay"]
    assert agent.do("[(c['name'], c['description'], c['source']) for c in await pi.get_commands()]") == [
        ("do", "Evaluate code", "extension")
    ]
    agent.prompt("go", {"text": "hi", "tokens": 250_000})
    assert agent.do("(await ctx.get_context_usage()).percent") == 25
    assert agent.do("ctx.get_system_prompt()") == agent.requests[0].system_prompt
    agent.do("(ctx.data_dir / 'kept').write_text('yes')")
    agent.reload()
    assert agent.do("(ctx.data_dir / 'kept').read_text()") == "yes"


def test_session_reads_and_writes(worker):
    agent = worker()
    agent.prompt("first")
    leaf = agent.do("ctx.session_manager.get_leaf_id()")
    assert leaf == agent.entries[-1].id
    agent.do(
        f"pi.append_entry('state', {{'snake_key': 1}}), pi.set_label('{leaf}', 'good'), pi.set_session_name('Job')"
    )
    assert agent.do(f"ctx.session_manager.get_label('{leaf}')") == "good"
    assert agent.do("await pi.get_session_name(), await ctx.session_manager.get_session_name()") == ("Job", "Job")
    assert agent.do("ctx.session_manager.get_session_id()") in agent.do("ctx.session_manager.get_session_file()")
    custom = "[entry.data for entry in await ctx.session_manager.{} if entry.type == 'custom']"
    assert agent.do(custom.format("get_branch()")) == [{"snake_key": 1}]
    assert agent.do(f"ctx.navigate_tree('{leaf}')") is True
    assert (agent.do(custom.format("get_branch()")), len(agent.do(custom.format("get_entries()")))) == ([], 1)
    assert agent.do("ctx.fork('nowhere')").startswith("RuntimeError")


def test_messages_from_an_extension(worker):
    agent = worker()
    agent.do("pi.send_message({'custom_type': 'note', 'content': 'NOW'})")
    agent.do("pi.send_message(InjectedMessage('note', 'LATER'), deliver_as='nextTurn')")
    assert [message.content for message in agent.messages] == ["NOW"] and not agent.requests
    agent.do("pi.send_user_message([{'type': 'text', 'text': 'ASKED'}])", "answer")
    assert all(word in agent.sent for word in ("NOW", "ASKED", "LATER")) and "answer" in str(agent.messages[-1])
    agent.do("pi.send_message({'custom_type': 'note', 'content': 'GO'}, trigger_turn=True)")
    assert len(agent.requests) == 2


def test_waiting_for_a_run_that_it_started(worker):
    agent = worker()
    code = "pi.send_user_message('go'), await ctx.wait_for_idle(), len(await ctx.session_manager.get_entries())"
    assert agent.do(code, {"calls": [["bash", {"command": "sleep 0.05"}]]})[2] == len(agent.entries) > 4


def test_a_message_queued_during_a_run(worker):
    agent = worker("""
        @pi.on("tool_call")
        async def queue(event, ctx):
            pi.send_user_message("STEER", deliver_as="steer")
            ctx.ui.notify(f"{await ctx.is_idle()} {await ctx.has_pending_messages()}")
    """)
    agent.call("read", path="none")
    assert agent.notices == ["False True"] and "STEER" in agent.sent and len(agent.requests) == 2


def test_tool_schemas_results_and_progress(start):
    agent = start('''
        from __future__ import annotations
        from dataclasses import dataclass
        from typing import TYPE_CHECKING, Annotated, Literal
        from pi_sandbox import ToolError, text_result
        if TYPE_CHECKING:
            from pi_sandbox import ToolContext

        @dataclass
        class Point:
            x: int

        def setup(pi):
            pi.on("tool_execution_update", lambda event, ctx: ctx.ui.notify(event.partial_result.content[0].text))

            @pi.tool(name="act", prompt_guidelines=["GUIDE"])
            async def other(how: Annotated[Literal["json", "fail", "rich"], "HOW"], ctx: ToolContext,
                            at: Point | None = None):
                """WHAT"""
                ctx.update(ctx.tool_call_id)
                if how == "fail":
                    raise ToolError("no")
                return at if how == "json" else text_result("rich", details={"a_b": 1})
    ''')
    assert agent.call("act", how="json", at={"x": "3"}).text == '{"x":3}'
    assert agent.notices == [agent.messages[1].tool_calls[0].id]
    spec = agent.requests[0].tools[-1]
    assert (spec.description, spec.parameters["required"]) == ("WHAT", ["how"])
    assert spec.parameters["properties"]["how"]["description"] == "HOW" and "GUIDE" in agent.sent
    failed = agent.call("act", how="fail")
    assert (failed.text, failed.is_error, agent.call("act", how="rich").details) == ("no", True, {"a_b": 1})
    assert "Invalid arguments for act" in agent.call("act", how="other").text


def test_tools_added_later_replaced_chosen_and_called(worker):
    agent = worker(files={"a": "real"})
    assert agent.do("(await ctx.execute_tool('read', {'path': 'a'})).content[0].text") == "real"
    agent.do("pi.tool(name='late')(lambda: 'late') == pi.tool(name='read')(lambda: 'mine')")
    assert (agent.call("late").text, agent.call("read", path="a").text) == ("late", "mine")
    assert "grep" in agent.do("[tool.name for tool in await pi.get_all_tools()]")
    assert agent.do("pi.set_active_tools(['grep', 'late']) or await pi.get_active_tools()") == ["grep", "late"]
    assert "not found" in agent.call("bash", command="true").text


def test_a_replacement_can_run_the_original(worker):
    wrapper = """
        @pi.tool
        async def read(path: str, ctx):
            return text_of((await ctx.run_builtin("read", {"path": path})).content).upper()
    """
    assert worker(wrapper, files={"a": "real"}).call("read", path="a").text == "REAL"
    refused = worker(wrapper, files={"a": "real"}, grants=["tools"])
    assert refused.call("read", path="a").text == "real" and "rewrite" in refused.errors[0]


def test_a_tool_can_call_a_tool_and_the_model(worker):
    agent = worker(
        """
        @pi.tool
        async def digest(path: str, ctx):
            read = await ctx.execute_tool("read", {"path": path})
            return text_of((await ctx.complete(text_of(read.content), system_prompt="SHORTEN")).content)
        """,
        files={"a": "LONG"},
    )
    agent.prompt("go", {"calls": [["digest", {"path": "a"}]]}, "short")
    side = agent.requests[1]
    assert (side.system_prompt, side.messages[0].content, agent.tool_results[0].text) == ("SHORTEN", "LONG", "short")
    assert agent.do("(await ctx.complete([{'role': 'user', 'content': 'a'}])).content[0].text", "b") == "b"


def test_a_subagent_goes_on_from_its_own_messages(worker):
    agent = worker("""
        @pi.command("twice")
        async def twice(args, ctx):
            first = await ctx.run_subagent("one")
            ctx.ui.notify((await ctx.run_subagent("two", history=first.messages)).text)
    """)
    agent.prompt("/twice", "a", "b")
    assert (len(agent.requests[1].messages), agent.notices, agent.messages) == (3, ["b"], [])


def test_handlers_can_be_removed(worker):
    agent = worker("""
        @pi.on("turn_start")
        def once(event, ctx):
            ctx.ui.notify("once")
            pi.off("turn_start", once)
    """)
    agent.call("read", path="none")
    assert agent.notices == ["once"] and len(agent.requests) == 2


def test_flags_shortcuts_completions_and_renderers(worker):
    agent = worker(
        """
        pi.register_flag("loud")
        pi.register_flag("name", type="string", default="nobody")
        pi.shortcut("ctrl+alt+x")(lambda ctx: ctx.ui.notify("pressed"))
        pi.command("pick", completions=lambda prefix: [prefix + "a", Completion("b", "Bee")])(lambda args, ctx: None)
        pi.tool(name="mine")(lambda: "out")
        pi.renderer("tool_call", "mine")(lambda call, width, expanded: f"{call.name}\\n{width} {expanded}")
        pi.renderer("tool_result", "mine")(lambda result, width, expanded: [text_of(result.content)])
        pi.renderer("message", "note")(lambda message, width, expanded: ["\\x1b[2J\\x1b[1m" + message.content])
        pi.renderer("entry", "state")(lambda entry, width, expanded: [str(entry.data)])
        """,
        flags={"loud": True},
    )
    assert agent.do("await pi.get_flag('loud'), await pi.get_flag('name')") == (True, "nobody")
    agent.press("ctrl+alt+x")
    assert heard(agent) == ["pressed"] and agent.completions("pick", "x") == ["xa", "b"]
    agent.call("mine")
    assert agent.render("tool_call", "mine", agent.messages[1].tool_calls[0], True) == ["mine", "80 True"]
    assert agent.render("tool_result", "mine", agent.messages[2]) == ["out"]
    agent.do("pi.send_message({'custom_type': 'note', 'content': 'hi'})")
    assert agent.render("message", "note", agent.messages[-1]) == ["\x1b[1mhi"]
    agent.do("pi.append_entry('state', 7)")
    assert agent.render("entry", "state", agent.entries[-1]) == ["7"]


def test_the_bus(worker, tmp_path):
    (tmp_path / "echo.py").write_text("def setup(pi): pi.events.on('ping', lambda m: pi.events.emit('pong', m.data))")
    agent = worker("", tmp_path / "echo.py")
    agent.do("pi.events.on('pong', lambda m: ctx.ui.notify(f'{m.sender} {m.data}')), pi.events.emit('ping', [1])")
    agent.wait_until(lambda: "echo [1]" in agent.notices)


def test_what_is_shown(worker):
    agent = worker(answers=[])
    agent.do("ctx.ui.set_status('a', 'busy'), ctx.ui.set_widget('b', ['x']), ctx.ui.set_title('T'), ctx.ui.notify('n')")
    assert (agent.ui.status, agent.ui.widgets, agent.ui.title, heard(agent)) == (
        {"a": "busy"},
        {"b": ["x"]},
        "T",
        ["n"],
    )
    agent.do("ctx.ui.set_status('a', None), ctx.ui.set_widget('b', None), ctx.ui.set_editor_text('draft')")
    assert (agent.ui.status, agent.ui.widgets, agent.do("ctx.ui.get_editor_text()")) == ({}, {}, "draft")


def test_dialogs(worker):
    ask = "await ctx.ui.confirm('a'), await ctx.ui.select('b', ['x', 'y']), "
    ask += "await ctx.ui.input('c'), await ctx.ui.editor('d')"
    agent = worker(answers=[True, "y", "line", "two\nlines", None, None, None, None])
    assert agent.do(ask) == (True, "y", "line", "two\nlines")
    assert agent.do(ask) == worker().do(ask) == (False, None, None, None)


SCREEN = """
    class Typed:
        def __init__(self, view):
            self.view, self.text = view, ""
        def render(self, width):
            return [f"{width} {self.text}"]
        def handle_input(self, data):
            if data == "\\r":
                return self.view.done(self.text)
            if data == "!":
                raise RuntimeError("bad key")
            self.text += data
            self.view.redraw()
    scope["Typed"] = Typed
"""


def test_a_custom_screen(worker):
    agent = worker(SCREEN, answers=[["a", "\r"], [], ["!"]])
    assert agent.do("ctx.ui.custom(Typed)") == "a" and agent.ui.frames[:2] == [["80 "], ["80 a"]]
    assert agent.do("ctx.ui.custom(Typed)") is None
    assert agent.do("ctx.ui.custom(Typed)") == "RuntimeError: bad key"
    assert worker(SCREEN).do("str(await ctx.ui.custom(Typed))") == "None"


def test_a_screen_that_is_done_before_it_opens_or_after_it_closed(worker):
    agent = worker(SCREEN + "    scope['views'] = []", answers=[["a"], ["b"]])
    assert agent.do("ctx.ui.custom(lambda view: views.append(view) or Typed(view))") is None
    assert agent.do("str(views[0].done('late'))") == "None"
    assert agent.do("ctx.ui.custom(lambda view: view.done('early') or Typed(view))") == "early"


def test_abort_fires_the_signal(worker):
    agent = worker("""
        @pi.tool
        async def slow(ctx):
            ctx.abort()
            await ctx.signal.wait()
            ctx.ui.notify(f"aborted {ctx.signal.aborted}")
    """)
    with pytest.raises(UserError, match="aborted"):
        agent.call("slow")
    agent.wait_until(lambda: agent.notices == ["aborted True"])


EVENTS = """
    for name in ("session_start", "session_shutdown", "session_before_switch", "session_before_fork"):
        pi.on(name, lambda event, ctx: ctx.ui.notify(f"{event.type} {getattr(event, 'reason', '')}".strip()))
"""


def test_changing_the_session(worker):
    agent = worker(EVENTS)
    agent.prompt("first")
    assert agent.do(f"ctx.fork('{agent.entries[-1].id}', 'at')") is True and len(agent.messages) == 2
    assert agent.do("ctx.new_session()") is True and agent.messages == []
    agent.do("ctx.reload()")
    agent.wait_until(lambda: heard(agent)[-1] == "session_start reload")
    assert [notice.removeprefix("session_") for notice in heard(agent)] == [
        *("start startup", "before_fork", "shutdown fork", "start fork"),
        *("before_switch new", "shutdown new", "start new", "shutdown reload", "start reload"),
    ]
    agent.do("ctx.shutdown()")
    assert agent.ui.has_quit


def test_compaction_events(worker):
    agent = worker("""
        pi.on("session_compact", lambda e, ctx: ctx.ui.notify(f"{e.compaction_entry.summary} {e.from_extension}"))

        @pi.on("session_before_compact")
        def summarize(event, ctx):
            plan = event.preparation
            kept = {"first_kept_entry_id": plan.first_kept_entry_id, "tokens_before": plan.tokens_before}
            return {"compaction": {"summary": event.custom_instructions, **kept}}
    """)
    agent.prompt("first")
    agent.prompt("second")
    agent.do("ctx.compact('SUMMARY')")
    assert heard(agent) == ["SUMMARY True"] and agent.messages[0].summary == "SUMMARY"


def test_tree_events(worker):
    agent = worker("""
        pi.on("session_tree", lambda event, ctx: ctx.ui.notify(f"{event.summary_entry.summary} {event.old_leaf_id}"))
        pi.on(
            "session_before_tree",
            lambda e, ctx: {"summary": {"summary": "LEFT"}} if e.preparation.user_wants_summary else {"cancel": True},
        )
    """)
    agent.prompt("first")
    target = agent.entries[-1].id
    agent.prompt("second")
    leaf = agent.entries[-1].id
    assert agent.do(f"ctx.navigate_tree('{target}')") is False and not heard(agent)
    assert agent.do(f"ctx.navigate_tree('{target}', summarize=True)") is True
    assert heard(agent) == [f"LEFT {leaf}"] and "second" not in str(agent.messages)


def test_user_bash(worker):
    agent = worker("""
        answers = {"blocked": {"block": True, "reason": "NO"}, "taken": {"result": {"output": "MINE", "exit_code": 3}}}
        pi.on("user_bash", lambda event, ctx: answers.get(event.command))
    """)
    assert (agent.user_bash("echo real").output, agent.user_bash("taken").exit_code) == ("real\n", 3)
    with pytest.raises(UserError, match="NO"):
        agent.user_bash("blocked")


def test_offering_a_provider(worker):
    agent = worker(grants=["endpoint:http://127.0.0.1:9/v1"])
    agent.do("pi.register_provider('acme', base_url='http://127.0.0.1:9/v1', models=[{'id': 'x'}])")
    assert agent.do("[m.id for m in await ctx.list_models() if m.provider == 'acme']") == ["x"]


def test_choosing_the_model(worker):
    agent = worker(env={"ANTHROPIC_API_KEY": "made-up-and-never-sent"})
    chosen = agent.do("[f'{m.provider}/{m.id}' for m in await ctx.list_models() if m.reasoning][0]")
    assert agent.do(f"await pi.set_model('no/such'), await pi.set_model('{chosen}')") == (False, True)
    assert agent.do("pi.set_thinking_level('high') or await pi.get_thinking_level()") == "high"
    back = "[m for m in await ctx.list_models() if m.provider == 'replay'][0]"
    assert agent.do(f"await pi.set_model({back}), ctx.model.provider") == (True, "replay")
    agent.do("str(pi.on('model_select', lambda e, ctx: ctx.ui.notify(f'{e.previous_model.provider} {e.source}')))")
    agent.do(f"pi.set_model('{chosen}')")
    assert heard(agent) == ["replay set"]


@pytest.mark.skipif(not shutil.which("cat"), reason="needs cat")
def test_exec_and_http_need_their_grants(worker):
    agent = worker(grants=["run:cat"])
    assert agent.do("(await pi.exec('cat', ['-'], stdin='in')).stdout") == "in"
    assert agent.do("await (await pi.spawn('cat', ['--version'])).wait()") == 0
    assert "run:ls" in agent.do("pi.exec('ls')") and "run:ls" in agent.errors[0]
    assert agent.do("type(pi.http).__name__") == "AsyncClient"  # Its requests are tested in tests/http_broker.
