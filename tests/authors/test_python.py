"""Ordinary Python inside the jail, background work, and what an author sees of a mistake."""

import pytest

from pi_sandbox.library import UserError


def test_the_standard_library_and_native_modules_work(start):
    agent = start("""
        import asyncio, concurrent.futures, decimal, hashlib, logging, pickle, shutil, sqlite3, ssl, tempfile, uuid
        import threading, time, zipfile, zoneinfo
        from dataclasses import dataclass
        import anyio, msgspec

        @dataclass
        class Row:
            number: int

        async def setup(pi):
            @pi.tool
            async def work(ctx):
                with sqlite3.connect(ctx.data_dir / "db") as db:
                    db.execute("pragma journal_mode=wal")
                    db.execute("create table t as select 6 * 7")
                    (answer,) = db.execute("select * from t").fetchone()
                with tempfile.TemporaryDirectory() as folder:
                    with zipfile.ZipFile(f"{folder}/a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                        archive.writestr("a", uuid.uuid4().hex)
                    shutil.copyfile(f"{folder}/a.zip", ctx.data_dir / "a.zip")
                await asyncio.to_thread(time.sleep, 0.02)
                async with anyio.create_task_group() as group:
                    group.start_soon(anyio.to_thread.run_sync, hashlib.sha256)
                with concurrent.futures.ThreadPoolExecutor() as pool:
                    pool.submit(ctx.ui.notify, "from a thread").result()
                logging.warning("logged")
                print("printed")
                return pickle.loads(pickle.dumps(Row(answer)))
    """)
    assert agent.call("work").text == '{"number":42}' and agent.notices == ["from a thread"]
    assert "logged" in agent.log and "printed" in agent.log


def test_asyncio_writes_several_buffers_at_once(start):
    """From Python 3.12 `writelines` uses sendmsg, which the jail refuses. The direct call shows it on any version."""
    agent = start("""
        import asyncio, socket

        def setup(pi):
            @pi.tool
            async def work(ctx):
                ours, theirs = socket.socketpair()
                assert ours.sendmsg([b"a", memoryview(b"b")]) == 2
                (_, writer), (reader, other) = [await asyncio.open_connection(sock=one) for one in (ours, theirs)]
                writer.writelines([b"c", bytes(1 << 20), b"d"])
                writer.close()
                data = await reader.read()
                return f"{len(data)} {data.replace(bytes(1), b'').decode()}"
    """)
    assert agent.call("work").text == f"{(1 << 20) + 4} abcd"


def test_background_work_lasts_as_long_as_its_session(start):
    agent = start("""
        import asyncio

        def setup(pi):
            async def watch(reason, ctx):
                try:
                    while True:
                        await asyncio.sleep(0.005)
                        ctx.ui.set_status("session", await ctx.session_manager.get_session_id())
                finally:
                    ctx.ui.notify(f"{reason} ended")

            pi.on("session_start", lambda event, ctx: asyncio.create_task(watch(event.reason, ctx)))
            pi.on("session_shutdown", lambda event, ctx: ctx.ui.notify("shutdown"))
    """)
    agent.wait_until(lambda: agent.ui.status)
    first = agent.ui.status["session"]
    agent.new_session()
    agent.wait_until(lambda: agent.ui.status.get("session", first) != first)
    assert agent.notices == ["shutdown", "startup ended"]


def test_a_background_failure_is_reported_with_its_line(start):
    agent = start("""
        import asyncio
        async def fail():
            raise KeyError("lost")
        def setup(pi):
            pi.on("session_start", lambda event, ctx: asyncio.create_task(fail()))
    """)
    agent.wait_until(lambda: agent.errors)
    assert "KeyError: 'lost'" in agent.errors[0] and "mine.py:3" in agent.errors[0]


@pytest.mark.parametrize("grants", [None, []], ids=["own", "copied"])
def test_a_traceback_has_only_the_authors_lines(start, grants):
    agent = start(
        """
        def inner():
            return 1 / 0
        def setup(pi):
            pi.on("turn_start", lambda event, ctx: inner())
        """,
        grants=grants,
    )
    agent.prompt("go")
    failure = agent.ui.failures[0]
    assert [line for line in failure.traceback.split("\n") if "File" in line] == [
        f'  File "{failure.path}", line 4, in <lambda>',
        f'  File "{failure.path}", line 2, in inner',
    ]
    assert "return 1 / 0" in failure.traceback and agent.errors[0].endswith("mine.py:2)")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("pi.on('input', lambda event: None)", r"takes \(event, ctx\)"),
        ("pi.command('a')(lambda ctx: None)", r"takes \(args, ctx\)"),
        ("pi.set_active_tools('read')", "Give a list"),
        ("pi.tool(opaque)", "need JSON types"),
        ("pi.renderer('tool', 'a')(lambda a, b, c: [])", "tool_call"),
        ("pi.register_flag('a', type='int')", "boolean"),
        ("pi.tool(prompt_guidelines='Be brief')(lambda: '')", "Give a list"),
        ("pi.shortcut(lambda ctx: None)", "Name the key"),
    ],
)
def test_a_misuse_of_the_api_names_its_line(start, line, words):
    with pytest.raises(UserError, match=words) as caught:
        start(f"def opaque(value: complex): ...\ndef setup(pi):\n    {line}")
    assert "mine.py:3" in str(caught.value)


def test_trace_shows_each_handlers_time_and_change(make_rig):
    rig = make_rig({"calls": [["bash", {"command": "echo a"}]]})
    rig.extension(
        "edit.py", "def setup(pi): pi.on('tool_call', lambda event, ctx: event.input.update(command='echo b'))"
    )
    rig.extension("look.py", "def setup(pi): pi.on('tool_call', lambda event, ctx: None)")
    edit, look = (line.split(None, 5) for line in rig.run("-p", "go", "--trace")[2].splitlines())
    assert edit[:3] == ["trace", "tool_call", "edit"] and float(edit[3]) > 0 and "echo b" in edit[5]
    assert look[:3] + look[4:] == ["trace", "tool_call", "look", "ms"]
