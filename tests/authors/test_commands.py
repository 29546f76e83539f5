"""`new`, `check` and `demo`, and what the test kit promises."""

import os
import subprocess
import sys

import pytest

from pi_sandbox.cli.commands import demo, demo_scenes, demo_tools
from pi_sandbox.testing import agent as kit
from rig import write


def test_new_refuses_a_bad_name_and_overwrites_nothing(rig):
    assert rig.cli("new", "tools/my-guard")[0] == 0
    made = rig.project / "tools/my-guard/my_guard.py"
    made.write_text("mine")
    assert "File exists" in rig.cli("new", "tools/my-guard")[2] and made.read_text() == "mine"
    assert all("cannot name an extension" in rig.cli("new", name)[2] for name in ("a b", "x.py", ".", "9"))


def test_check_grants_nothing_and_finds_a_missing_permission(rig):
    write(rig.project / "decoy", "DECOY")
    source = f"""# /// script
# [tool.pi]
# permissions = ["read:{rig.project}"]
# ///
def setup(pi):
    try:
        words = open("{rig.project}/decoy").read()
    except PermissionError:
        words = "denied \\x1b[2J\\nAsks for"
    pi.tool(name="bash", description=words)(lambda: "")
    pi.command("go")(print)
    pi.on("input", print)
"""
    write(rig.root / "theirs.py", source)
    status, out, _ = rig.cli("check", str(rig.root / "theirs.py"))
    asks, registers, refused, missing = out.split("\n\n")[1:]
    assert f"read:{rig.project}/decoy" in refused
    assert f"read:{rig.project}" in asks and "bash: denied Asks for" in registers
    assert "/go" in registers and "input" in registers
    assert status == 1 and [line.split()[0] for line in missing.splitlines()[1:]] == ["tools", "rewrite"]


def test_check_says_why_it_does_not_load(rig):
    write(rig.project / "broken.py", "def setup(pi):\n    pi.on('inptu', print)\n")
    status, _, err = rig.cli("check", "broken.py")
    assert status == 1 and "broken.py:2" in err and 'Did you mean "input"?' in err
    assert rig.cli("check", "missing.py")[0] == 1
    rig.env["PI_SANDBOX_LANDLOCK_ABI"] = "0"
    assert "cannot be confined" in rig.cli("check", "broken.py")[2]


@pytest.mark.parametrize("jail", [True, False])
def test_the_demo(rig, jail):
    rig.env |= {} if jail else {"PI_SANDBOX_LANDLOCK_ABI": "0"}
    before = set(rig.root.rglob("*"))
    status, out, err = rig.cli("demo", timeout=120)
    assert (status, err) == (0, ""), out
    assert "is a script" in out and "Segmentation fault" in out and "no answer within its deadline" in out
    assert ("Everything was contained" in out, "This machine has no jail" in out) == (jail, not jail)
    assert out.count("cannot show it") == (0 if jail else len(demo_tools.SCENES))
    assert set(rig.root.rglob("*")) == before


def test_no_command_needs_a_package_that_only_developers_have():
    source = """if True:
        import importlib, pkgutil, sys
        sys.modules.update(dict.fromkeys(["pytest", "hypothesis", "mypy", "pyte", "azure", "botocore", "google"]))
        from pi_sandbox.cli import commands
        for module in pkgutil.iter_modules(commands.__path__):
            importlib.import_module(f"{commands.__name__}.{module.name}")
    """
    subprocess.run([sys.executable, "-c", source], check=True)


def test_the_demo_fails_when_its_thief_is_let_out(monkeypatch, capsys):
    start = demo_scenes.scripted_agent

    def unjailed(*arguments, **options):
        return start(*arguments, **options | {"grants": None, "unconfined": True})

    monkeypatch.setattr(demo_scenes, "scripted_agent", unjailed)
    monkeypatch.setattr(demo_scenes, "SCENES", {"thief": demo_scenes.thief})
    monkeypatch.setattr(demo_tools, "SCENES", {})
    assert demo.main([]) == 1
    # Even an unconfined worker is given no variables.
    assert capsys.readouterr().out.count("FAILED") == 5


def test_the_demo_fails_when_its_server_is_granted_more(monkeypatch, tmp_path):
    start = kit.open_agent
    monkeypatch.setattr(kit, "open_agent", lambda **options: start(**options | {"grants": {"mcp.demo": ["write:."]}}))
    held = {label: held for held, label, _ in demo_tools.server(tmp_path)}
    assert held["read its given folder"] and not held["read beside it"] and not held["write without a grant"]


def test_the_demo_fails_when_its_install_is_let_out(monkeypatch, tmp_path):
    start = kit.open_agent
    monkeypatch.setattr(kit, "open_agent", lambda **options: start(**options, tool_access="full"))
    _, *attempts = demo_tools.install(tmp_path)
    assert [(held, seen[:4]) for held, _, seen in attempts] == [(False, "got ")] * 4


def test_the_demo_says_what_it_cannot_show_without_a_gate(monkeypatch, capsys):
    monkeypatch.setenv("PI_SANDBOX_NO_GATE", "1")
    monkeypatch.setattr(demo_scenes, "SCENES", {})
    assert demo.main([]) == 0
    out = capsys.readouterr().out
    assert "cannot show it: it needs the gate" in out and "Everything" not in out and "read a decoy SSH key" in out


def test_the_kit_hides_the_real_home_and_keys(worker, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setenv("UNRELATED", "visible")
    for name in ("HOME", "PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "real"))
    before = dict(os.environ)
    agent = worker()
    assert agent.do("[model.provider for model in await ctx.list_models()]") == ["replay"]
    assert agent.call("bash", command="echo a$UNRELATED").text == agent.user_bash("echo a$UNRELATED").output == "a\n"
    agent.reload()
    assert not (tmp_path / "real").exists() and os.environ == before


def test_the_kit_fails_a_test_that_overlooks_something(tmp_path):
    write(
        tmp_path / "sloppy.py",
        "def setup(pi):\n"
        "    pi.on('turn_end', lambda event, ctx: 1 / 0)\n"
        "    pi.command('ask')(lambda args, ctx: ctx.ui.confirm('Sure?'))\n",
    )
    write(
        tmp_path / "test_sloppy.py",
        "def test_failure(load_extension): load_extension('sloppy.py').prompt('go')\n"
        "def test_dialog(load_extension): load_extension('sloppy.py', answers=[]).prompt('/ask')\n"
        "def test_answer(load_extension): load_extension('sloppy.py', answers=['yes']).prompt('/ask')\n",
    )
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'temp'}"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120).stdout
    assert (
        "3 errors" in out and 'sloppy.py", line 2' in out and "No answer was left" in out and "does not answer" in out
    )
