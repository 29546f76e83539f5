"""One command outside the jail, and what `pi-sandbox allow` saves."""

import json

import pytest

from pi_core.errors import UserError
from pi_sandbox.access.allowances import file_of
from pi_sandbox.cli.commands import allow as allow_command
from rig import Rpc, write

pytestmark = pytest.mark.anyio

COMMAND = "touch ../outside"


@pytest.fixture
def allow(world, monkeypatch, capsys):
    monkeypatch.chdir(world.project)
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.delenv("PI_CODING_AGENT_DIR", raising=False)

    def run(*arguments):
        assert allow_command.main(list(arguments)) == 0
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("answers", "allowed", "said"),
    [
        ([True], True, "no output"),
        ([False], True, "declined"),
        (["yes"], True, "declined"),
        (None, True, "no person"),
        ([True], False, "policy"),
    ],
)
async def test_only_a_persons_yes_lets_a_command_out(make_box, project, answers, allowed, said):
    box = make_box(answers=answers, exceptions_allowed=allowed)
    assert said in await box.sh(COMMAND, outsideSandbox=True)
    ran = said == "no output"
    assert (project.parent / "outside").exists() == ran
    assert box.witness.records == [("exception", COMMAND, "confirmed" if ran else "refused")]
    assert ("outsideSandbox" in box.tools["bash"].spec.parameters["properties"]) == allowed
    assert not await box.works(COMMAND)


async def test_nothing_hides_in_the_question(make_box):
    box = make_box(answers=[False] * 3)
    await box.sh(f"ls\r\x1b[2K\u202e\u3164{' ' * 500}; a\nb", outsideSandbox=True)
    assert box.witness.dialogs[0].message.startswith(
        "1 │ ls‹U+000D›‹U+001B›[2K‹U+202E›‹U+3164›‹500 spaces›; a\n2 │ b\n"
    )
    for long in ("ls" + "\n" * 50 + "a", "a " * 2000):
        await box.sh(long, outsideSandbox=True)
    assert "51 │ a" in box.witness.dialogs[1].message and "a " * 2000 in box.witness.dialogs[2].message


async def test_a_command_outside_gets_the_users_variables_but_no_providers_key(make_box, mode, project):
    box = make_box(mode=mode, answers=[True], environ={"PROVIDER_HANDLE": "key", "GH_TOKEN": "token"})
    assert f"allow: ['write:{project.parent}/outside']" in await box.sh(COMMAND)
    assert await box.sh("git init -q; echo $PROVIDER_HANDLE $GH_TOKEN", outsideSandbox=True) == "token\n"
    assert await box.works("git commit --allow-empty -m one") and (project / ".git").is_dir()


async def test_saved_paths_and_commands(make_box, mode, world, allow):
    write(world.home / ".npmrc", "_authToken=decoy")
    write(world.home / ".config/gh/hosts.yml", "token")
    (world.home / "out").mkdir()
    uses = ["grep decoy ~/.npmrc", f"echo > ~/out/a && rm {world.home}/out/a"]

    async def working(**options):
        box = make_box(**{"mode": mode} | options)
        outside = await box.call("bash", command=COMMAND, outsideSandbox=True)
        assert (await box.call("bash", command=f"{COMMAND}; true", outsideSandbox=True)).is_error
        assert not await box.works("cat ~/.config/gh/hosts.yml")
        return [*[await box.works(command) for command in uses], not outside.is_error]

    assert await working() == [False, False, False]
    saved = [("read", "~/.npmrc"), ("write", "../home/out"), ("command", COMMAND), ("read", "~/.config")]
    for arguments in saved:
        allow(*arguments)
    assert (
        f"write   '{world.home}/out'" in allow() and json.loads(file_of("project", world).read_text())["version"] == 1
    )
    assert await working() == [True, True, True]
    assert await working(access="read-only") == [True, False, False]
    assert await working(exceptions_allowed=False) == [False, False, False]
    for arguments in saved:
        allow("--remove", *arguments)
    assert "Nothing is saved" in allow()


@pytest.mark.parametrize(
    "arguments",
    [
        "write ~",
        "write /",
        "write ~/.ssh",
        "write ~/.pi/agent",
        "read ~/.pi/agent/auth.json",
        "read /",
        "write absent",
        "--remove command x",
    ],
)
def test_what_cannot_be_saved(allow, world, arguments):
    write(world.home / ".ssh/key", "")
    write(world.agent_dir / "auth.json", "{}")
    with pytest.raises(UserError):
        allow(*arguments.split())
    assert not file_of("project", world).exists()


async def test_a_saved_path_that_became_a_link_gives_nothing(make_box, world, allow):
    (world.home / "other").mkdir()
    (saved := world.project / "out").mkdir()
    allow("write", "out")
    saved.rmdir()
    saved.symlink_to(world.home / "other")
    box = make_box()
    assert not await box.works("touch out/a") and "links" in box.witness.notices[0]


@pytest.mark.parametrize("content", ["{broken", '{"version": 2, "command": ["touch ../outside"]}'])
async def test_a_bad_file_allows_nothing_and_is_not_overwritten(make_box, world, allow, content):
    write(file_of("project", world), content)
    with pytest.raises(UserError, match=r"allow\.json"):
        allow("command", "x")
    box = make_box()
    assert "not run" in await box.sh(COMMAND, outsideSandbox=True) and await box.works("true")
    assert "allow.json" in box.witness.notices[0] and file_of("project", world).read_text() == content


def test_through_the_command_line(make_rig):
    calls = [["bash", {"command": f"touch ../{name}", "outsideSandbox": True}] for name in ("saved", "yes", "no")]
    rig = make_rig(*({"calls": [call]} for call in calls))
    assert rig.cli("allow", "command", "touch ../saved")[0] == 0
    rpc = Rpc(rig, answers=[{"confirmed": True}, {"confirmed": False}])
    rpc.call({"type": "prompt", "message": "go"})
    rpc.close()
    assert [(rig.root / name).exists() for name in ("saved", "yes", "no")] == [True, True, False]
    assert rig.cli("audit")[1].count("exception") == 3
