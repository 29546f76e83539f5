"""/diff and /undo, and the line and the question at the end of a run."""

import os
import subprocess
import time

import pytest

from pi_core.abort import Signal
from pi_core.errors import UserError
from pi_sandbox.undo import history
from pi_sandbox.undo.journal import Journal
from pi_sandbox.undo.restore import plan
from pi_sandbox.wire.gate import Run
from rig import Rpc, write
from tools.test_gate import tree

pytestmark = pytest.mark.anyio


async def test_ignored_files_and_the_repository_come_back(make_box, mode, repo, git):
    write(repo / ".gitignore", ".env\nbuild\n")
    write(repo / ".env", "the only copy")
    (repo / "build").mkdir()
    (repo / "build/big").write_bytes(os.urandom(3 << 20))
    (repo / "data").write_bytes(os.urandom(3 << 20))
    before, box = tree(repo, times=True), make_box(mode=mode)
    await box.run("echo more >> data; rm -rf .git .env build src")
    assert box.witness.notices[-1].startswith("Changed 4 files (1 modified, 3 deleted) and git's data.")
    await box.undo()
    assert tree(repo, times=True) == before and "first" in git("log")
    assert "read them again" in box.told[0]


async def test_runs_are_undone_one_by_one_and_an_undo_in_turn(box, project):
    write(file := project / "a", "0\n")
    for command in ("echo 1 > a", "cat a", "mv a b; echo 2 >> b"):
        await box.run(command)
    await box.changes.diff("")
    assert "--- a/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n--- /dev/null\n+++ b/b\n" in box.witness.notices[-1]
    seen = []
    for arguments in ("--yes", "--yes", "--redo --yes", "--yes"):
        await box.undo(arguments)
        seen.append(file.read_text())
    assert seen == ["1\n", "0\n", "1\n", "0\n"] and os.listdir(project) == ["a"]
    assert (await box.undo("--list")).count("echo 1 > a") == 4


async def test_what_anyone_has_changed_since_is_left_alone_and_named(box, project):
    for name in ("kept", "edited", "between", "moved"):
        write(project / name, "old")
    box.changes.run_started("go")
    await box.sh("echo new | tee kept edited between; mv moved there; mkdir made; touch made/ours")
    write(project / "between", "the user's")
    await box.sh("echo again >> between")
    await box.changes.run_ended(Signal())
    for name in ("edited", "there", "made/theirs"):
        write(project / name, "the user's")
    said = await box.undo()
    assert {name: content[0] for name, (_, content) in tree(project).items() if content} == {
        "kept": b"old",
        **dict.fromkeys(("edited", "between", "there", "made/theirs"), b"the user's"),
    }
    assert "edited, since it has been changed" in said and "moved, since it was moved to" in said


async def test_a_repository_that_was_used_since_stays_whole(box, repo, git):
    await box.run("echo b > b && git add b && git commit -qm second")
    time.sleep(0.02)
    git("branch", "mine")
    assert "Left alone: .git, since the repository has been used" in await box.undo()
    assert "second" in git("log", "mine") and git("fsck") == ""


async def test_a_commit_is_undone(box, repo, git):
    before = tree(repo)
    await box.run("echo b > b && git add b && git commit -qm second && git gc -q")
    await box.undo()
    assert tree(repo) == before


async def test_undo_follows_no_link(box, project, world):
    write(project / "d/file", "old")
    write(decoy := world.project.parent / "decoy/file", "decoy")
    await box.run("rm d/file")
    (project / "d").rmdir()
    (project / "d").symlink_to(decoy.parent)
    decoy.unlink()
    assert "has become a link" in await box.undo() and not decoy.exists()


async def test_a_moved_file_gets_no_second_name(box, project):
    write(project / "d/a", "text")
    assert await box.run("mv d e && mv e/a b && stat -c %h b") == "1\n"


@pytest.mark.parametrize(("answer", "kept"), [("Keep", True), ("Undo", False), (None, True)])
async def test_what_other_programs_run_is_shown_after_the_run(make_box, repo, answer, kept):
    box = make_box(answers=answer and [answer])
    await box.run("mkdir -p .vscode .pi/extensions; echo planted | tee .envrc .vscode/tasks.json .pi/extensions/x.py b")
    assert [(repo / name).exists() for name in (".envrc", ".pi/extensions/x.py", "b")] == [kept, kept, True]
    said = box.witness.dialogs[0].message if answer else box.witness.notices[-1]
    assert ".envrc, .pi/extensions/x.py, .vscode/tasks.json" in said
    assert not answer or "+planted" in box.witness.dialogs[0].diff


def test_what_does_not_fit_is_named_and_old_runs_go(tmp_path, monkeypatch):
    (folder := tmp_path / "journal").mkdir()
    journal = Journal(str(folder), pytest.fail, max_bytes=100_000)
    for _ in range(3):
        journal.begin(Run.new("go"))
        for name, size in (("small", 10), ("large", 200_000)):
            (path := tmp_path.resolve() / name).write_bytes(bytes(size))
            journal.before(str(path), path.stat())
            journal.keep(path.stat(), str(path), in_place=False)
            path.unlink()
        journal.seal()
    planned = plan(history.choose(str(folder), None))
    assert planned.left == {str(path): "it did not fit the journal"} and len(planned.changes) == 1
    monkeypatch.setattr(history, "MAX_BYTES", 10_000)
    history.prune(str(folder))
    assert len(os.listdir(folder)) == 2
    monkeypatch.setattr(history, "MAX_DAYS", 0)
    history.prune(str(folder))
    assert len(os.listdir(folder)) == 1


def test_a_full_disk_harms_no_file_and_can_be_cleared(make_rig):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this system refuses user namespaces")
    steps = ["git init -q && echo old > a && head -c 3000000 /dev/zero > filler", "git config user.name New; cat a"]
    steps += ["git config core.bare && rm filler && echo new > b && cat b"]
    rig = make_rig(*({"calls": [["bash", {"command": step}]]} for step in steps))
    (state := rig.agent / "sandbox/projects").mkdir(parents=True)
    # The project and the journal share one small disk.
    mount = "mkdir ../disk && cd ../disk && mount -t tmpfs -o size=1m none . && cd $PWD && mkdir p s"
    mount += f" && mount --bind s {state}"
    rig.command[:0] = ["unshare", "-Urm", "sh", "-c", f'{mount} && cd p && exec "$@"', "sh"]
    assert rig.run("-p", "go")[0] == 0
    filling, changing, clearing = rig.tool_results()
    assert "No space left" in filling and "old\n" in changing and clearing.startswith("false\nnew\n")


async def test_bad_requests_are_named(box):
    for arguments, words in (("", "No run has changed"), ("abc", "Add --list"), ("--force", "--yes")):
        with pytest.raises(UserError, match=words):
            await box.undo(arguments)


def test_through_rpc_and_the_command_line(make_rig):
    rig = make_rig({"calls": [["write", {"path": "a", "content": "new\n"}], ["bash", {"command": "rm b"}]]})
    for name in ("a", "b"):
        write(rig.project / name, "old\n")
    client = Rpc(rig, answers=[{"confirmed": False}, {"confirmed": True}])
    client.call({"type": "prompt", "message": "go"})
    (told,) = (record for record in client.records if record["type"] == "files_changed")
    assert told["message"] == "Changed 2 files (1 modified, 1 deleted: a, b)." and not client.notices()
    assert "-old\n+new\n" in rig.cli("diff", told["run"])[1]
    assert "Add --yes" in rig.cli("undo")[2]
    for after in (["a"], ["a", "b"]):
        client.call({"type": "prompt", "message": "/undo"})
        assert sorted(os.listdir(rig.project)) == after
    client.call({"type": "prompt", "message": "again"})
    client.close()
    assert "The user took back changes" in str(rig.bodies()[-1])
    assert rig.cli("undo", "--yes")[0] == 0 and (rig.project / "a").read_text() == "new\n"
