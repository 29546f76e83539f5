"""Asking for allowances, capping them, and the commands that show them."""

import json

import pytest

from pi_core.errors import UserError
from pi_sandbox.access import allowances
from pi_sandbox.access.allowances import Allowance
from pi_sandbox.cli.commands.allow import main
from pi_sandbox.host.toolbox.allowed import ALWAYS, NO, NO_BECAUSE, ONCE, SESSION
from pi_sandbox.wire.gate import Question
from rig import write

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("answer", "lasts"), [(ONCE, []), (SESSION, [True]), (ALWAYS, [True, True])])
async def test_how_long_a_yes_lasts(make_box, world, answer, lasts):
    write(world.home / "notes/a", "mine")
    box = make_box(answers=[answer])
    assert await box.text("read", path="~/notes/a") == "mine"
    assert box.witness.dialogs[0].title == f"Let the agent read {world.home}/notes?"
    assert ("exception", f"read:{world.home}/notes", "confirmed") in box.witness.records
    assert [True for one in (box, make_box()) if await one.works("cat ~/notes/a")] == lasts


async def test_a_no_is_remembered_with_its_reason(make_box, world):
    write(world.home / "notes/a", "decoy")
    box = make_box(answers=[NO_BECAUSE, "private", SESSION])
    for _ in range(2):
        assert 'declined, and said "private"' in await box.text("read", path="~/notes/a")
    assert box.witness.emitted[-1]["flag"] == f"--allow read:{world.home}/notes"
    await box.toolbox.sandbox_command("revoke 1")
    assert await box.text("read", path="~/notes/a") == "decoy" and len(box.witness.dialogs) == 3


async def test_writing_outside_the_project(make_box, mode, world):
    write(world.home / "file", "old")
    box = make_box(mode=mode, answers=[ONCE, ONCE, ONCE, NO])
    await box.call("write", path=f"{world.home}/new/deep/a", content="a")
    await box.call("write", path=f"{world.home}/b", content="b")
    assert "Sandbox" not in await box.text("edit", path="~/file", oldText="old", newText="new")
    await box.call("write", path=f"{world.home}/refused/c", content="c")
    assert [(world.home / name).read_text() for name in ("new/deep/a", "b", "file")] == ["a", "b", "new"]
    assert not (world.home / "refused").exists()
    assert "protected" in await box.text("write", path=f"{world.agent_dir}/settings.json", content="{}")


async def test_bash_names_what_it_needs_and_stays_confined(make_box, mode, world):
    write(world.home / "notes/a", "mine")
    write(world.home / ".bashrc", "decoy")
    box = make_box(mode=mode, answers=[ONCE, ONCE], environ={"DB_PASSWORD": "word"})
    said = await box.sh(
        f"cat ~/notes/a {world.home}/.bashrc; echo $DB_PASSWORD", allow=["read:~/notes", "env:DB_PASSWORD"]
    )
    assert "mine" in said and "word\n" in said and "decoy" not in said
    assert "allow: ['env:DB_PASSWORD']" in await box.sh("echo $DB_PASSWORD | tail")
    for bad in ("network", "net:http://a.test/", "env:A B", "command:ls", "read:/"):
        assert (await box.call("bash", command="true", allow=[bad])).is_error


async def test_with_no_person_the_flag_is_reported(make_box, project):
    box = make_box()
    flag = f"--allow write:{project.parent}/out"
    assert flag in await box.sh("(touch ../out 2>&1) | tail -0") and flag in box.witness.notices[0]
    assert not await box.toolbox.question(Question("net", "a.test"))
    assert [(one["type"], one["flag"]) for one in box.witness.emitted] == [
        ("sandbox_refusal", flag),
        ("sandbox_refusal", "--allow net:a.test"),
    ]


async def test_a_policy_caps_allowances(make_box, world):
    rules = {"tool_allowances": ["net", "env:A_TOKEN"], "allowed_hosts": ["*.a.test"]}
    allowances.save("global", world, Allowance("net", "b.test"))
    allowances.save("global", world, Allowance("net", "x.a.test"))
    box = make_box(answers=[], rules=rules, allow=["env:A_TOKEN"])
    assert box.toolbox.holds("net:x.a.test") and not box.toolbox.holds("net:b.test")
    assert "policy" in await box.sh("true", allow=["env:B_TOKEN"])
    assert "policy" in await box.sh("true", outsideSandbox=True)
    with pytest.raises(UserError, match="policy"):
        make_box(rules=rules, allow=["net:*"])


async def test_a_policy_limits_commands(make_box):
    box = make_box(rules={"commands": {"seconds": 1, "memory_mb": 512, "file_mb": 1}})
    assert await box.sh("ulimit -Hd; ulimit -Hf; cat /proc/self/oom_score_adj") == "524288\n1024\n1000\n"
    assert "timed out after 1 seconds" in await box.sh("sleep 20", timeout=30)


def test_the_first_format_opens_whole(world):
    saved = {"version": 1, "read": ["/a"], "write": ["/b"], "command": ["git push"]}
    write(file := allowances.file_of("project", world), json.dumps(saved))
    allowances.save("project", world, Allowance("net", "a.test"))
    assert json.loads(file.read_text()) == saved | {"net": ["a.test"]}


async def test_sandbox_shows_and_revokes(make_box, world):
    write(world.home / "notes/a", "mine")
    box = make_box()
    await box.sh("true")
    allowances.save("global", world, Allowance("read", f"{world.home}/notes"))
    assert await box.works("cat ~/notes/a")
    await box.toolbox.sandbox_command("")
    assert f"1  read:{world.home}/notes  (all projects)" in box.witness.notices[-1]
    with pytest.raises(UserError, match="number"):
        await box.toolbox.sandbox_command("revoke 2")
    await box.toolbox.sandbox_command("revoke 1")
    assert not await box.works(f"cat {world.home}/notes/a") and not allowances.load("global", world)


async def test_jobs_lists_and_stops_background_commands(make_box, mode, project, until):
    import sys

    box = make_box(mode=mode, answers=[SESSION])
    serve = "import socket, time; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1]); time.sleep(99)"
    port = await box.sh(f'{sys.executable} -uISc "{serve}" > port & until [ -s port ]; do sleep .01; done; cat port')
    await box.sh("sleep 99 &> /dev/null &", allow=["env:A"])
    await until(lambda: box.witness.footer == "2 jobs")
    await box.toolbox.jobs_command("")
    assert f"localhost:{port.split()[0]}\n  2  " in box.witness.notices[-1]
    await box.toolbox.jobs_command("stop 1")
    await until(lambda: box.witness.footer == "1 job")
    await box.toolbox.jobs_command("stop 2")
    await until(lambda: box.witness.footer is None)


def test_allow_on_the_command_line(make_rig):
    call = {"calls": [["bash", {"command": "cat ~/notes/a"}]]}
    rig = make_rig(call, {"text": "done"}, call)
    write(rig.home / "notes/a", "mine")
    assert '"type":"sandbox_refusal"' in rig.run("--mode", "json", "go")[1]
    assert rig.run("--allow", "read:~/notes", "-p", "go")[0] == 0 and rig.tool_results()[-1] == "mine"
    assert "not an allowance" in rig.run("--allow", "notes", "-p", "go")[2]


def test_an_allowance_is_saved_as_a_refusal_spells_it(world, monkeypatch):
    monkeypatch.setattr("pi_sandbox.places.Places.find", lambda: world)
    main(["--global", "net:localhost:5432"])
    main(["command", "net:x"])
    assert allowances.load("global", world) == [("net", "localhost:5432")]
    assert allowances.load("project", world) == [("command", "net:x")]
    with pytest.raises(UserError, match="add --global"):
        main(["--remove", "net", "localhost:5432"])
