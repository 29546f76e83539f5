"""An extension with no manifest is asked about each permission when it first needs it."""

import asyncio
import json
import subprocess
import textwrap

import pytest

from rig import Rpc

RUNS = """
def setup(pi):
    @pi.command("go")
    async def go(args, ctx):
        try:
            ctx.ui.notify((await pi.exec(args, ["ran"])).stdout.strip())
        except PermissionError:
            ctx.ui.notify("refused")
"""
GUARD = """
import json, pathlib

def rules():
    try:
        return json.loads((pathlib.Path.home() / ".pi/agent/extensions/rules.json").read_text())
    except OSError:
        return []

def setup(pi):
    blocked = WHEN == "setup" and rules() or []
    pi.on("session_start", lambda event, ctx: blocked.extend(rules() if WHEN == "session_start" else []))
    pi.on("session_start", lambda event, ctx: ctx.ui.notify("started"))

    @pi.on("tool_call")
    def guard(event, ctx):
        if event.tool_name in (rules() if WHEN == "tool_call" else blocked):
            return {"block": True, "reason": "by the rules"}
"""
RULES = "../home/.pi/agent/extensions/rules.json"
GRANT = "read:~/.pi/agent/extensions/rules.json"
MANIFEST = "# /// script\n# [tool.pi]\n# permissions = []\n# ///\n"


@pytest.fixture
def start(load_extension, tmp_path):
    def start(source, **options):
        (tmp_path / "mine.py").write_text(textwrap.dedent(source))
        return load_extension(tmp_path / "mine.py", **options)

    return start


def saved(agent):
    path = agent.project.parent / "home/.pi/agent/sandbox/grants.json"
    return next(iter(json.loads(path.read_text())["extensions"].values())) if path.exists() else None


def test_each_answer_lasts_as_long_as_it_says(start):
    agent = start(RUNS, answers=["Once", "For this session", "Always", "No"])
    for program in ("echo", "echo", "echo", "printf", "ls", "ls"):
        agent.prompt(f"/go {program}")
    assert agent.notices == ["ran"] * 4 + ["refused"] * 2
    assert len(agent.ui.dialogs) == 4 and agent.ui.dialogs[0].title.startswith("Let mine run echo")
    assert (saved(agent)["granted"], saved(agent)["refused"]) == (["run:printf"], ["run:ls"])
    assert "pi-sandbox grant mine run:ls" in agent.errors[0]
    agent.reload()
    agent.ui.answers.append("Always")
    for program in ("echo", "printf", "ls"):
        agent.prompt(f"/go {program}")
    assert agent.notices[-3:] == ["ran", "ran", "refused"] and len(agent.ui.dialogs) == 4 and agent.errors


@pytest.mark.parametrize(("manifest", "answers"), [("", None), (MANIFEST, ["Always"])])
def test_with_no_person_or_with_a_manifest_it_is_refused(start, manifest, answers):
    agent = start(manifest + RUNS, answers=answers)
    agent.prompt("/go echo")
    assert agent.notices == ["refused"] and not agent.ui.dialogs and "run:echo" in agent.errors[0]
    assert agent._core.extensions.active[0].lacking == ["run:echo"]


def test_a_client_of_rpc_is_asked_from_the_start(rig):
    rig.extension("mine.py", RUNS + "    open('notes.txt').close()\n")
    (rig.project / "notes.txt").touch()
    rpc = Rpc(rig, answers=[{"value": "For this session"}, {"value": "Once"}])
    for _ in range(2):
        rpc.call({"type": "prompt", "message": "/go echo"})
    asked = [record["title"] for record in rpc.records if record.get("method") == "select"]
    assert ["read:notes.txt" in asked[0], "run:echo" in asked[1], len(asked)] == [True, True, 3]
    assert rpc.notices() == ["ran", "refused"]


SHELL = """
def setup(pi):
    @pi.tool
    async def run(program: str, args: list[str]):
        done = await pi.exec(program, args)
        return f"{done.code} {done.stdout.strip()}"
"""


def test_a_missing_program_is_not_asked_about_and_a_no_is_reported_once(start):
    agent = start(SHELL, answers=["No"])
    assert "not on PATH" in agent.call("run", program="absent-program", args=[]).text and not agent.ui.dialogs
    assert all("run:ls" in agent.call("run", program="ls", args=[]).text for _ in range(3))
    assert sum("Exec" in error for error in agent.errors) == 1


def test_the_files_that_its_programs_lack_are_asked_about(start):
    agent = start(SHELL, files={"a.txt": "otter"}, answers=["For this session"] * 5)
    subprocess.run(["git", "init", "-q"], cwd=agent.project, check=True)
    steps = [("cat", ["a.txt"], 2), ("git", ["status", "--short"], 1), ("git", ["add", "a.txt"], 2)]
    results = [[agent.call("run", program=name, args=args).text for _ in range(n)] for name, args, n in steps]
    assert [texts[-1] for texts in results] == ["0 otter", "0 ?? a.txt", "0 "]
    assert "try again" in results[0][0]
    asked = [dialog.message.split("permission ")[1].split()[0] for dialog in agent.ui.dialogs]
    assert asked == ["run:cat.", "read:a.txt.", "run:git.", "read:.", "write:."] and agent.errors


def test_a_spawned_programs_complaint_is_asked_about_only_if_it_fails(start):
    source = """
        def setup(pi):
            @pi.tool
            async def run(status: int):
                child = await pi.spawn("sh", ["-c", f"cat a.txt; read _; exit {status}"], stderr="pipe")
                said = b""
                while b"denied" not in said:
                    said += await child.stderr.receive()
                await child.stdin.aclose()
                return str(await child.wait())
    """
    agent = start(source, files={"a.txt": "otter"}, answers=["Always", "No"])
    assert (agent.call("run", status=0).text, len(agent.ui.dialogs)) == ("0", 1)
    assert agent.call("run", status=1).text == "1" and "read:a.txt" in agent.errors[0]


def test_a_file_that_the_model_names_is_asked_about_before_a_program_misses_it(start):
    source = """
        def setup(pi):
            @pi.tool
            async def show(path: str):
                return (await pi.exec("sh", ["-c", 'read name; cat "$name" 2>&-'], stdin=path)).stdout
    """
    agent = start(source, files={"a.txt": "otter", "b.txt": "decoy"}, answers=["Always", "Always", "No"])
    assert agent.call("show", path="a.txt").text == "otter"
    assert "decoy" not in agent.call("show", path="b.txt").text and "read:b.txt" in agent.errors[0]


def test_registrations_results_and_variables_are_asked_about(start):
    source = """
        import os
        def setup(pi):
            @pi.tool
            def show(name: str): return os.environ.get(name, "unset")
            pi.on("before_agent_start", lambda event, ctx: {"system_prompt": "Be brief."})
    """
    env = {"SEARCH_KEY": "mine", "OPENAI_API_KEY": "sk-0123456789", "COPY": "sk-0123456789", "TERM": "dumb"}
    agent = start(source, grants=[], env=env, answers=["For this session"] * 3)
    shown = [agent.call("show", name=name).text for name in (*env, "ABSENT")]
    assert shown == ["mine", "unset", "unset", "dumb", "unset"] and "Be brief." in agent.sent
    asked = [dialog.message.split("permission ")[1].split(".")[0] for dialog in agent.ui.dialogs]
    assert asked == ["tools", "steer", "env:SEARCH_KEY"]


def test_a_later_request_sees_what_a_waiting_one_did(start):
    source = """
        def setup(pi):
            @pi.command("go")
            async def go(args, ctx):
                pi.send_user_message("Hello")
                await ctx.wait_for_idle()
                ctx.ui.notify((await ctx.session_manager.get_branch())[-1].message.role)
    """
    agent = start(source, grants=[], answers=["Once", "Once"])
    answer = agent.ui.ask

    async def slowly(source, dialog):
        await asyncio.sleep(0.02)
        return await answer(source, dialog)

    agent.ui.ask = slowly
    agent.prompt("/go")
    assert agent.notices == ["assistant"]


def test_it_cannot_wear_the_person_down(start):
    agent = start(RUNS, answers=["No"] * 9)
    for number in range(9):
        agent.prompt(f"/go /bin/p{number}")
    assert len(agent.ui.dialogs) == 5 and len(agent.errors) == 9


@pytest.mark.parametrize("manifest", ["", MANIFEST], ids=["no manifest", "manifest"])
@pytest.mark.parametrize("when", ["setup", "session_start", "tool_call"])
def test_a_guard_gets_its_settings_before_it_lets_anything_pass(start, when, manifest):
    agent = start(f"{manifest}WHEN = {when!r}{GUARD}", files={"a": "text", RULES: '["read"]'}, answers=["Always"])
    assert "by the rules" in agent.call("read", path="a").text
    assert saved(agent)["granted"] == [GRANT] and bool(agent.errors) == bool(manifest)
    assert agent.notices == ["started"] * (1 + bool(manifest or when == "tool_call"))


@pytest.mark.parametrize("answers", [None, []], ids=["no person", "dismissed"])
@pytest.mark.parametrize("when", ["setup", "tool_call"])
def test_a_guard_without_its_settings_blocks_until_the_person_decides(start, when, answers):
    agent = start(f"WHEN = {when!r}{GUARD}", files={"a": "text", RULES: '["read"]'}, answers=answers)
    outcome = agent.call("read", path="a")
    assert outcome.is_error and GRANT in outcome.text and GRANT in agent.errors[0]
    if answers is not None:
        agent.ui.answers.append("No")
        assert not agent.call("read", path="a").is_error and not agent.call("read", path="a").is_error
        assert agent.errors


@pytest.mark.parametrize(
    "look",
    ["list(folder.glob('*.json'))", "list(folder.iterdir())", "glob.glob(f'{folder}/*')", "list(os.walk(folder))"],
)
def test_a_folder_of_rules_that_cannot_be_listed_counts_too(start, look):
    source = f"""
        import contextlib, glob, os, pathlib
        def setup(pi):
            folder = pathlib.Path.home() / "rules.d"
            with contextlib.suppress(OSError):
                {look}
            pi.on("tool_call", lambda event, ctx: None)
    """
    agent = start(source, files={"a": "text", "../home/rules.d/a.json": "[]"})
    assert "read:~/rules.d" in agent.call("read", path="a").text and agent.errors


def test_a_granted_file_that_an_editor_has_replaced_is_still_read(start):
    agent = start(f"WHEN = 'tool_call'{GUARD}", files={"a": "text", RULES: "[]"}, answers=["Always"])
    assert agent.call("read", path="a").text == "text"
    (agent.project / "new").write_text('["read"]')
    (agent.project / "new").replace(agent.project / RULES)
    assert "by the rules" in agent.call("read", path="a").text and len(agent.ui.dialogs) == 1


def test_a_call_is_made_again_after_a_file_grant_unless_it_has_acted(start):
    source = """
        def setup(pi):
            @pi.tool
            async def copy(path: str, note: bool):
                if note:
                    pi.append_entry("tried")
                with open(path) as source, open("out/copy.txt", "w") as copy:
                    return str(copy.write(source.read()))
    """
    files = {"a.txt": "four", "b.txt": "three", "out/keep": ""}
    agent = start(
        source, files=files, answers=["For this session", "For this session", "Always, for the whole project"]
    )
    assert agent.call("copy", path="a.txt", note=False).text == "4"
    assert "write:out" in agent.ui.dialogs[1].message
    assert "try again" in agent.call("copy", path="b.txt", note=True).text and agent.errors
    assert agent.call("copy", path="b.txt", note=False).text == "5"
    assert sum(entry.type == "custom" for entry in agent.entries) == 1
    assert (agent.project / "out/copy.txt").read_text() == "three" and saved(agent)["granted"] == ["read:."]


def test_what_the_standard_library_looks_at_is_no_need(start):
    source = """
        import importlib.metadata, mimetypes, platform, shutil, sysconfig, tempfile, time, uuid
        def setup(pi):
            list(importlib.metadata.distributions()), mimetypes.init(), platform.python_version(), uuid.uuid4()
            shutil.rmtree(tempfile.mkdtemp()), sysconfig.get_paths(), time.localtime(), shutil.get_terminal_size()
            assert shutil.rmtree.avoids_symlink_attacks
            pi.on("tool_call", lambda event, ctx: None)
    """
    agent = start(source, files={"a": "text"})
    assert agent.call("read", path="a").text == "text" and not agent.errors


@pytest.mark.parametrize("manifest", ["", MANIFEST], ids=["no manifest", "manifest"])
def test_with_no_manifest_it_reads_the_settings_without_their_secrets(start, manifest):
    source = """
import json, pathlib
def setup(pi):
    @pi.command("go")
    def go(args, ctx):
        try:
            ctx.ui.notify(str(json.loads((pathlib.Path.home() / ".pi/agent/settings.json").read_text())["mine"]))
        except PermissionError:
            ctx.ui.notify("refused")
"""
    agent = start(manifest + source, settings={"mine": {"deny": ["bash"], "apiKey": "CANARY1"}})
    agent.prompt("/go")
    assert (agent.notices, len(agent.errors)) == ((["refused"], 1) if manifest else (["{'deny': ['bash']}"], 0))


SETTINGS_GUARD = """
import concurrent.futures, json, pathlib
def rules():
    settings = json.loads((pathlib.Path.home() / ".pi/agent/settings.json").read_text())
    return {**{**settings}[KEY]}.get("tokenPatterns", [])
def setup(pi):
    blocked = concurrent.futures.ThreadPoolExecutor().submit(rules).result() if IN_THREAD else rules()
    pi.on("tool_call", lambda event, ctx: {"block": event.tool_name in blocked, "reason": "by the rules"})
"""
SETTINGS = {"guard": {"tokenPatterns": ["read"]}, "other": {"mode": "on", "apiKey": "CANARY1"}, "apiKey": "CANARY1"}


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_guard_that_looks_at_a_withheld_setting_blocks_until_it_has_it(start, in_thread):
    source = f"KEY, IN_THREAD = 'guard', {in_thread}{SETTINGS_GUARD}"
    agent = start(source, files={"a": "text"}, settings=SETTINGS, answers=[])
    assert "setting:guard" in agent.call("read", path="a").text and agent.errors
    agent.ui.answers.append("Always")
    assert "by the rules" in agent.call("read", path="a").text and saved(agent)["granted"] == ["setting:guard"]


def test_nobody_is_asked_about_a_setting_that_the_guard_does_not_look_at(start):
    agent = start(f"KEY, IN_THREAD = 'other', False{SETTINGS_GUARD}", files={"a": "text"}, settings=SETTINGS)
    assert agent.call("read", path="a").text == "text" and not agent.errors


@pytest.mark.parametrize(
    ("manifest", "script"),
    [("", 'cat "$0" 2>&-; true'), (MANIFEST.replace("[]", '["run:sh"]'), 'cat "${0}n"; true')],
    ids=["named", "complaint"],
)
def test_a_guard_whose_program_misses_the_rules_blocks_until_it_has_them(start, manifest, script):
    source = f"""
import os
def setup(pi):
    @pi.on("tool_call")
    async def guard(event, ctx):
        path = os.path.expanduser("~/.pi/agent/extensions/rules.json")
        rules = await pi.exec("sh", ["-c", {script!r}, path.removesuffix("n" * {bool(manifest)})])
        return {{"block": event.tool_name in rules.stdout, "reason": "by the rules"}}
"""
    agent = start(manifest + source, files={"a": "text", RULES: '["read"]'}, answers=[] if manifest else ["Always"])
    assert GRANT in agent.call("read", path="a").text and agent.errors
    agent.ui.answers.append("Always")
    assert "by the rules" in agent.call("read", path="a").text


def test_a_hidden_file_in_the_call_that_a_guards_program_checks_is_no_rule(start):
    source = """
        def setup(pi):
            @pi.on("tool_call")
            async def guard(event, ctx):
                await pi.exec("echo", [event.input["path"]])
    """
    agent = start(source, files={".gitignore": "text"}, answers=["Always"])
    assert agent.call("read", path=".gitignore").text == "text" and len(agent.ui.dialogs) == 1


def test_a_program_that_looks_for_the_users_file_in_its_own_home_is_reported(start):
    source = """
        def setup(pi):
            @pi.on("tool_call")
            async def guard(event, ctx):
                await pi.exec("sh", ["-c", "cat ~/.pi/agent/extensions/rules.json 2>&-"])
    """
    agent = start(source, files={"a": "text", RULES: "[]"}, answers=["Always", "Always"])
    agent.call("read", path="a")
    assert GRANT in agent.ui.dialogs[1].message and "private home" in agent.errors[0]


def test_a_complaint_that_is_read_after_the_programs_end_is_asked_about(start):
    source = """
        def setup(pi):
            @pi.tool
            async def run():
                child = await pi.spawn("cat", ["a.txt"], stderr="pipe")
                await child.wait()
                return str(await child.stderr.receive())
    """
    agent = start(source, files={"a.txt": "otter"}, answers=["Always", "No"])
    assert "denied" in agent.call("run").text and "read:a.txt" in agent.errors[0]


def test_a_protected_file_is_reported_and_never_offered(start):
    source = """
        import contextlib, os
        def setup(pi):
            with contextlib.suppress(OSError):
                open(os.path.expanduser("~/.netrc"))
    """
    agent = start(source, files={"../home/.netrc": "decoy"}, answers=["Always"])
    assert not agent.ui.dialogs and "no grant opens it" in agent.errors[0]
