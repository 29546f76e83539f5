"""/diff and /undo, and the line and the question at the end of a run."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import anyio
import msgspec
import psutil
import pytest

from pi_core.abort import Signal
from pi_core.errors import UserError
from pi_sandbox.places import Places
from pi_sandbox.trust.audit import Audit
from pi_sandbox.undo import history, prune, records, report, restore
from pi_sandbox.undo.diff import diff
from pi_sandbox.undo.journal import Journal
from pi_sandbox.undo.plan import plan
from pi_sandbox.undo.writers import held_files
from pi_sandbox.wire.gate import Checkpoint, Run
from rig import Rpc, write
from tools.test_gate import SEEDS, python, random_files, tree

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
    assert {(repo / name).stat().st_nlink for name in ("data", ".env")} == {1}


def test_a_bare_repositorys_files_count_as_gits_data(repo, git, tmp_path):
    git("clone", "-q", "--bare", ".", str(bare := tmp_path / "store"))
    git("-C", str(bare), "worktree", "add", "-q", str(top := bare / "inside"))
    added = history.Change(None, records.State(0o100644, 1, 1, 1))
    changes = dict.fromkeys(map(str, (bare / "refs/heads/x", top / "a")), added)
    assert report.summary(changes, str(top)) == "1 file (1 added: a) and git's data"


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


async def test_a_second_name_is_not_followed_through_a_link(box, project):
    write(project / "d/kept", "old")
    before = tree(project)
    await box.run("touch d/a; ln d/a b; mv d e; ln -s e d", "echo new > b")
    assert "Left alone" not in await box.undo() and tree(project) == before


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


@pytest.mark.parametrize("name", [".vscode", ".claude", ".agents/skills", ".idea/runConfigurations"])
async def test_a_link_in_place_of_such_a_folder_is_shown_too(box, name):
    await box.run(f"mkdir -p stuff $(dirname {name}); echo planted > stuff/tasks.json; ln -s $PWD/stuff {name}")
    assert f"run without asking: {name}." in box.witness.notices[-1]


async def test_a_change_that_keeps_the_size_and_time_is_shown_and_undone(box, project):
    for name in (".envrc", "moved", "same"):
        write(project / name, "old")
    before = tree(project, times=True)
    rewrite = "touch -r {0} ~/time; printf {1} 1<> {0}; touch -r ~/time {0}".format
    await box.run(rewrite(".envrc", "new"), rewrite("same", "old"), rewrite("moved", "new") + "; mv moved there")
    assert "run without asking: .envrc" in box.witness.notices[-1]
    assert tree(project, times=True)["same"] == before["same"]
    await box.undo()
    assert tree(project, times=True) == before


async def test_a_deleted_file_that_is_still_open_is_no_way_into_the_journal(box, repo, git):
    git("init", "nested")
    config = repo / "nested/.git/config"
    before = config.read_text()
    script = """
import os, time
from contextlib import suppress
old = os.fstat(fd := os.open("nested/.git/config", os.O_RDONLY))
os.unlink("nested/.git/config")
while not os.path.exists("go"):
    time.sleep(0.01)
with suppress(OSError):
    os.link(f"/dev/fd/{fd}", "again", src_dir_fd=fd)
with suppress(OSError):
    os.write(os.open(f"/dev/fd/{fd}", os.O_WRONLY), b"#planted")
with suppress(OSError):
    os.utime(fd, ns=(old.st_atime_ns, old.st_mtime_ns))
open("done", "w")
"""
    write(repo / "script.py", script)
    await box.run(f"{sys.executable} script.py > /dev/null 2>&1 & while [ -e {config} ]; do sleep 0.01; done")
    first = box.gates.run.id
    await box.run("touch go; until [ -e done ]; do sleep 0.01; done")
    assert "(deleted)" not in box.witness.notices[-1]
    await box.undo(f"--yes {first}")
    assert config.read_text() == before


@pytest.mark.parametrize("command", ["mv file there", "seq 9 > file"])
async def test_a_link_swapped_in_during_an_undo_is_not_followed(box, project, world, monkeypatch, command):
    """The link and its target pass for the file by their size and time, as a background command could arrange."""

    def swap(path):
        if not path.is_symlink():
            was = path.stat()
            decoy.write_text("decoy".ljust(was.st_size))
            path.unlink()
            path.symlink_to(decoy)
            for one in (path, decoy):
                os.utime(one, ns=(was.st_atime_ns, was.st_mtime_ns), follow_symlinks=False)

    def then(real, act):
        return lambda *arguments, **options: (act(), real(*arguments, **options))[1]

    (decoy := world.home / "secret").touch(0o600)
    write(project / "file", "x" * len(str(decoy)))
    await box.run(command)
    if command.startswith("mv"):
        restoring = restore._Restoring
        monkeypatch.setattr(restoring, "run", then(restoring.run, lambda: swap(project / "there")))
        monkeypatch.setattr(restoring, "_clear", then(restoring._clear, lambda: (project / "there").unlink(True)))
    else:
        monkeypatch.setattr(os, "link", lambda *_, **__: os.stat("/dev/null/as across disks"))
        monkeypatch.setattr(Journal, "keep", then(Journal.keep, lambda: swap(project / "file")))
    await box.undo()
    assert decoy.stat().st_mode & 0o777 == 0o600
    assert not [
        path for path in world.journal.glob("*/files/*") if not path.is_symlink() and "decoy" in path.read_text()
    ]


async def test_a_file_rewritten_alike_is_not_asked_about(make_box, project):
    for name in (".envrc", ".mcp.json"):
        write(project / name, "same")
    box = make_box(answers=["Keep"])
    await box.run("rm .envrc; printf same > .envrc; printf diff > .mcp.json")
    assert box.witness.dialogs[0].message.endswith("without asking: .mcp.json")


async def test_a_background_command_does_not_keep_undo_from_earlier_runs(box, project, until):
    await box.run("touch first; (until [ -e go ]; do sleep 0.01; done; mkdir log) > /dev/null 2>&1 &")
    await box.run("touch second")
    await box.undo()
    write(project / "go", "")
    await until((project / "log").exists)
    await box.undo()
    assert sorted(os.listdir(project)) == ["go", "log"]
    await box.undo()
    assert os.listdir(project) == ["go"]


HOLDS_OPEN = "(touch opened; until [ -e go ]; do sleep 0.01; done; echo new; touch written) > file 2>&1 &"
OPENED, WRITTEN = (f"until [ -e {name} ]; do sleep 0.01; done" for name in ("opened", "written"))


@pytest.mark.parametrize("old", [None, "old"])
async def test_a_file_opened_in_one_command_and_written_in_the_next_comes_back(box, project, old):
    if old:
        write(project / "file", old)
    before = tree(project)
    await box.run(f"{HOLDS_OPEN} {OPENED}", "sleep 0.6", f"touch go; {WRITTEN}")
    after = tree(project)
    await box.undo()
    assert tree(project) == before
    await box.undo("--redo --yes")
    assert tree(project) == after and (project / "file").read_text() == "new\n"


async def test_a_file_opened_as_the_run_ends_comes_back(box, project):
    write(project / "file", "old")
    await box.run(f"{HOLDS_OPEN} {OPENED}")
    # Blocking, so that the host sends no checkpoint however slow the machine is.
    subprocess.run(f"touch go; {WRITTEN}", shell=True, cwd=project, timeout=30, check=True)
    await box.undo()
    assert (project / "file").read_text() == "old"


async def test_an_edit_after_the_run_to_a_file_that_stays_open_is_kept(box, project):
    box.changes.run_started("go")
    await box.sh(f"{HOLDS_OPEN} {OPENED}")
    (link,) = box.gates.links.values()
    for _ in range(2):
        await link.call(Checkpoint())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.settle)  # As its timer does.
        await anyio.lowlevel.checkpoint()
        await box.changes.run_ended(Signal())
    write(project / "file", "mine")
    await box.undo()
    assert (project / "file").read_text() == "mine" and not (project / "opened").exists()


def save_as_editors_do(path, text="mine"):
    write(draft := path.with_name("draft"), text)
    os.utime(draft, (1, 1))
    draft.replace(path)


@pytest.mark.parametrize("command", [f"touch go; {WRITTEN}", "echo again > file"])
async def test_a_file_that_the_user_replaces_while_it_is_open_is_kept(box, project, command):
    box.changes.run_started("go")
    await box.sh(f"{HOLDS_OPEN} {OPENED}")
    save_as_editors_do(project / "file")
    await box.sh(command)
    await box.changes.run_ended(Signal())
    await box.undo()
    assert (project / "file").read_text() == "mine"


@pytest.mark.parametrize("command", ["rm file", "sed -i s/^/x/ file"])
async def test_a_file_that_another_gate_takes_away_while_it_is_open_comes_back(make_box, project, world, command):
    write(project / "file", "old")
    write(world.home / "notes", "")
    box = make_box()
    box.changes.run_started("go")
    await box.sh(f"{HOLDS_OPEN} {OPENED}")
    # A change of allowances starts a new gate.
    box.toolbox._allowed.give([f"read:{world.home}/notes"])
    await box.sh(command)
    assert len(box.gates.links) == 2
    await box.changes.run_ended(Signal())
    await box.undo()
    assert (project / "file").read_text() == "old"


def test_a_pipe_is_not_taken_for_a_file_of_the_same_number(tmp_path):
    with (
        open(tmp_path / "file", "w") as file,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file, stderr=subprocess.PIPE) as child,
    ):
        held = held_files()
        assert held.has(file.name, os.stat(file.name).st_ino)
        assert not held.has(file.name, os.fstat(child.stderr.fileno()).st_ino)


async def kill_gate_amid_a_write(box, path, until):
    def is_holder(process):
        with suppress(psutil.Error):
            return any(file.path == str(path) for file in process.open_files())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: box.call("bash", command=f"exec 3>> {path}; echo 1 >&3; touch {path}.open; sleep 60"))
        await until(path.with_suffix(".open").exists)
        # Below this process come the zygote, the outer process and the gate.
        me = psutil.Process()
        holder = next(one for one in me.children(recursive=True) if is_holder(one))
        holder.parents()[holder.parents().index(me) - 3].kill()
    await until(lambda: not box.gates.links)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (Path.exists, ["old"]),
        (lambda path: write(path, "mine"), ["mine"]),
        (save_as_editors_do, ["mine"]),
        (os.remove, []),
    ],
)
async def test_a_file_that_a_killed_gate_and_the_next_have_changed(box, project, until, edit, expected):
    write(project / "file", "old")
    box.changes.run_started("go")
    await kill_gate_amid_a_write(box, project / "file", until)
    edit(project / "file")
    await box.sh("echo 2 >> file")
    await kill_gate_amid_a_write(box, project / "other", until)
    await box.changes.run_ended(Signal())
    await box.undo()
    assert [path.read_text() for path in project.iterdir()] == expected


async def test_a_file_that_could_not_be_looked_at_does_not_count_as_new(box, project):
    write(project / "folder/file", "the only copy")
    await box.run("touch folder/a; chmod 0 folder; echo > folder/file; chmod 755 folder; rm folder/file")
    await box.undo()
    assert (project / "folder/file").read_text() == "the only copy"


async def test_a_name_that_cannot_be_made_is_no_change(box):
    assert "too long" in await box.run(f"echo > {'n' * 300}")
    assert not box.witness.notices


async def test_what_a_background_command_plants_after_the_run_is_named(box, project, until):
    await box.run("touch .mcp.json; (until [ -e go ]; do sleep 0.01; done; touch a .envrc) > /dev/null 2>&1 &")
    write(project / "go", "")
    await until(lambda: "background command" in box.witness.notices[-1])
    assert "without asking: .envrc. Look" in box.witness.notices[-1]
    await box.undo()
    assert os.listdir(project) == ["go"]


def record(folder, *steps, max_bytes=1 << 30):
    """A run without a jail. A step deletes a path, or writes a path and its content."""
    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(str(folder), pytest.fail, max_bytes)
    journal.begin(run := Run.new("go"))
    for path, *content in steps:
        journal.before(str(path), status := path.stat() if path.exists() else None)
        if status:
            journal.keep(status, str(path), in_place=False)
            path.unlink()
        if content:
            path.write_bytes(*content)
    journal.seal()
    journal.begin(None)
    return history.load(f"{folder}/{run.id}")


def test_what_does_not_fit_is_named_and_crowds_out_no_small_file(world, project):
    for name, size in {"fills": 1_999_000, "large": 3 << 20, "source": 5000}.items():
        (project / name).write_bytes(bytes(size))
    steps = [(project / name,) for name in ("fills", "large", "source")] + [(project / "large.gz", bytes(2 << 20))]
    recorded = record(world.journal, *steps, max_bytes=2_000_000)
    assert recorded.count_not_kept() == 1
    assert report.left_alone(planned := plan(recorded), str(project)) == [
        "Left alone: large, since it did not fit the journal.",
        "Left alone: large.gz, since it may be all that is left of large.",
    ]
    assert list(planned.changes) == [str(project / "fills"), str(project / "source")]


def test_old_runs_go_in_every_project(world, project, monkeypatch):
    other = msgspec.structs.replace(world, project=project / "never opened again")
    write(pins := other.journal / "pins", "")
    for places in (world, world, world, other):
        last = record(places.journal, (project / "a", bytes(10)))
    os.utime(last.folder, (0, time.time() - 15 * 86400))
    monkeypatch.setattr(prune, "MAX_BYTES", 10_000)
    monkeypatch.setattr(prune, "_WAIT_SECONDS", 30)
    write(project / "a", "")
    newest = record(world.journal, (project / "a", bytes(10)))
    prune.prune(world)
    assert len(os.listdir(world.journal)) == 2 and list(other.journal.iterdir()) == [pins]
    monkeypatch.setattr(prune, "MAX_BYTES", 0)
    prune.prune(world)
    assert os.listdir(world.journal) == [newest.run.id]


async def test_an_edit_during_a_long_command_is_the_users(make_box, mode, project, until):
    for name in ("in place", "by rename", "untouched"):
        write(project / name, "old")
    box = make_box(mode=mode)
    mapped = "import mmap, os, time; f = open('mapped', 'w+b'); f.truncate(9); m = mmap.mmap(f.fileno(), 9); f.close()"
    mapped += "; os.closerange(3, 99)\nwhile not os.path.exists('go'): time.sleep(0.01)\nm[0] = 1; print('late')"

    def is_sealed():
        logs = (log.read_bytes() for log in box.places.journal.glob("*/*.log"))
        seals = (found for log in logs for found, _ in records.unpack(log) if isinstance(found, records.Seal))
        return any(bytes(project / "untouched") in seal.states for seal in seals)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(box.run, f"echo new | tee 'in place' 'by rename' untouched; {python(mapped)} > log")
        await until(lambda: is_sealed() and (project / "mapped").exists())
        await anyio.sleep(0.6)
        write(project / "in place", "the user's")
        write(project / "go", "the user's")
        shutil.copy(project / "go", project / "draft")
        (project / "draft").rename(project / "by rename")
    await box.undo()
    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "untouched": "old",
        **dict.fromkeys(("in place", "by rename", "go"), "the user's"),
    }


async def test_checkpoints_at_any_moment_keep_undo_exact(box, project, monkeypatch):
    monkeypatch.setattr("pi_sandbox.host.gates._CHECKPOINT_SECONDS", 0.002)
    for seed in range(SEEDS // 4):
        (project / str(seed)).mkdir()
        await box.run(f"cd {seed} && {random_files(f'start {seed}', 120)}")
        before = tree(project, times=True)
        await box.run(f"cd {seed} && {random_files(seed, 600)}")
        assert "Left alone" not in await box.undo() and tree(project, times=True) == before, seed


async def test_an_edit_after_an_abort_is_the_users(box, project, until):
    box.changes.run_started("go")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(box.sh, "echo new > a; echo new > b; sleep 60")
        await until(lambda: (project / "b").exists() and (project / "b").read_text())
        tasks.cancel_scope.cancel()
    await box.changes.run_ended(Signal())
    write(project / "a", "the user's")
    await box.undo()
    assert os.listdir(project) == ["a"]


async def test_a_file_that_cannot_move_back_stays(box, project):
    write(project / "a", "the only copy")
    await box.run("mv a b")
    write(project / "a", "the user's")
    assert "b, since it was moved from a" in await box.undo() and (project / "b").read_text() == "the only copy"


async def test_undoing_what_was_reviewed_moves_it_back(make_box, project):
    write(project / "notes", "the only copy")
    await make_box(answers=["Undo"]).run("mv notes .envrc")
    assert os.listdir(project) == ["notes"]


@pytest.mark.parametrize("theirs", [("branch", "mine"), ("commit", "--allow-empty", "-m", "mine")])
async def test_git_work_by_the_user_during_a_run_stays_whole(box, repo, git, theirs):
    box.changes.run_started("go")
    await box.sh("echo b > b && git add b && git commit -qm second")
    git(*theirs)
    await box.sh("git commit -q --allow-empty -m third")
    await box.changes.run_ended(Signal())
    assert "Left alone: .git" in await box.undo()
    assert "second" in git("log", "--all") and git("fsck") == ""


async def test_a_bare_repository_stays_whole_too(box, repo, git):
    git("clone", "--bare", ".", "up")
    await box.run("git commit -q --allow-empty -m second && git push -q up main")
    git("-C", "up", "branch", "mine")
    assert "Left alone: up," in await box.undo() and "second" in git("-C", "up", "log", "mine")


async def test_a_run_that_only_looks_changes_nothing(box, repo):
    os.utime(repo / "src/a", (1, 1))
    await box.run("git status && git log")
    assert not box.witness.notices


async def test_a_database_is_not_restored_under_a_later_log(box, project):
    with closing(sqlite3.connect(project / "db")) as db:
        db.executescript("pragma journal_mode=wal; create table t(x)")
    await box.run(python("import sqlite3; d = sqlite3.connect('db'); d.executescript('create table u(x)'); d.close()"))
    with closing(sqlite3.connect(project / "db")) as db:
        db.executescript("insert into u values (1)")
        assert "db, since db-wal holds later changes" in await box.undo()
        assert db.execute("select * from u").fetchall() == [(1,)]


async def test_two_agents_each_undo_their_own(make_box, project):
    one, other = make_box(), make_box()
    await one.run("touch one")
    other.changes.run_started("go")
    await other.sh("touch other")
    with pytest.raises(UserError, match="under way"):
        await one.undo(f"--yes {other.gates.run.id}")
    await other.changes.run_ended(Signal())
    for arguments, left in (("--yes", ["other"]), ("--redo --yes", ["one", "other"]), ("--yes", ["other"])):
        await one.undo(arguments)
        assert sorted(os.listdir(project)) == left


async def test_an_undo_that_was_cut_short_can_be_finished(box, project, monkeypatch):
    for name in ("d/e/deleted", "moved", "now a folder"):
        write(project / name, name)
    (project / "link").symlink_to("old")
    before = tree(project, times=True)

    def stop_after(steps):
        def put_back(self, *arguments):
            if next(count) == steps:
                raise InterruptedUndo
            real(self, *arguments)

        count = itertools.count()
        return put_back

    real = restore._Restoring._put_back
    for steps in range(6):
        await box.run("rm -r d now*; mkdir 'now a folder'; mv moved there; ln -sf new link")
        with monkeypatch.context() as patch, pytest.raises(InterruptedUndo):
            patch.setattr(restore._Restoring, "_put_back", stop_after(steps))
            await box.undo()
        assert "Left alone" not in await box.undo() and tree(project, times=True) == before, steps


class InterruptedUndo(Exception):
    pass


async def test_a_file_saved_during_an_undo_is_kept(box, project, monkeypatch):
    write(project / "a", "old")
    await box.run("echo new > a")
    real = restore._Restoring._put_back
    monkeypatch.setattr(restore._Restoring, "_put_back", lambda *a: (write(project / "a", "the user's"), real(*a)))
    assert "a, since it has been changed" in await box.undo() and (project / "a").read_text() == "the user's"


async def test_hostile_names_stay_text(box, project):
    write(project / "a", "old")
    await box.run(r"mv a $'caf\xe9\e[2J\n+++ x'; ln -s $'\n--- y' link; printf '\e]0;z\a\xff' > b")
    await box.changes.diff("")
    write(project / os.fsdecode(b"caf\xe9\x1b[2J\n+++ x"), "the user's")
    await box.undo()
    said = "\n".join(box.witness.notices)
    assert said.replace("\n", "").isprintable() and "\n+++ x" not in said and "\n--- y" not in said
    assert r"moved to caf\xe9\x1b[2J\n+++ x, which" in said and "+\\x1b]0;z\\x07\\xff\n\\ No newline" in said


def test_a_diff_is_bounded(world, project):
    lines = [b"%d\n" % n for n in range(60_000)]
    (project / "a").write_bytes(b"".join(lines))
    steps = [(project / "a", b"".join(lines[::-1])), (project / "b", b"hidden")]
    shown = diff(record(world.journal, *steps), str(project))
    assert shown.count("\n") < 10_010 and shown.endswith("more lines.\nAnd 1 more file.")
    shown = diff(record(world.journal, *((project / str(n), b"x" * (1 << 20)) for n in range(4))), str(project))
    assert len(shown) < 3 << 20 and shown.endswith("And 2 more files.")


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


def test_on_a_nearly_full_disk_small_files_come_back_and_nothing_is_lost(make_rig):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this system refuses user namespaces")
    rig = make_rig({"calls": [["bash", {"command": "head -c 3990000 /dev/zero > filler; echo new > a"}]]})
    (state := rig.agent / "sandbox/projects").mkdir(parents=True)
    script = (
        f"mount -t tmpfs -o size=4m none {state} && mkdir {state}/p && cd {state}/p && mount --bind . {rig.project}"
    )
    script += f' && cd {rig.project} && echo old > a && "$@" && "$1" undo --yes >&2 && ls && cat a'
    rig.command[:0] = ["unshare", "-Urm", "sh", "-c", script, "sh"]
    _, out, err = rig.run("-p", "go")
    assert (
        out.endswith("filler\nold\n")
        and "Left alone: filler, since there is no room" in err
        and "Free some space" in err
    )


async def test_bad_requests_are_named(box):
    for arguments, words in (("", "No run has changed"), ("abc", "Add --list"), ("--force", "--yes")):
        with pytest.raises(UserError, match=words):
            await box.undo(arguments)


def test_what_an_extensions_tool_wrote_is_undone_with_the_rest(make_rig):
    rig = make_rig({"calls": [["scribble", {}], ["bash", {"command": "echo bash >> a"}], ["scribble", {}]]})
    source = """
        # /// script
        # [tool.pi]
        # permissions = ["tools", "write:."]
        # ///
        def setup(pi):
            @pi.tool
            def scribble():
                'Writes.'
                for name in ("a", "new"):
                    with open(name, "a") as file:
                        file.write("extension")
                return "written"
    """
    rig.extension("scribe.py", source)
    write(rig.project / "a", "old")
    before = tree(rig.project, times=True)
    assert "Changed 2 files" in rig.run("--grant", "scribe=tools,write:.", "-p", "go")[2]
    assert rig.cli("undo", "--yes")[0] == 0 and tree(rig.project, times=True) == before


def test_through_rpc_and_the_command_line(make_rig):
    rig = make_rig({"calls": [["write", {"path": "a", "content": "new\n"}], ["bash", {"command": "rm b"}]]})
    for name in ("a", "b"):
        write(rig.project / name, "old\n")
    client = Rpc(rig, answers=[{"confirmed": False}, {"confirmed": True}])
    client.call({"type": "prompt", "message": "go"})
    (told,) = (record for record in client.records if record["type"] == "files_changed")
    assert told["message"] == "Changed 2 files (1 modified: a; 1 deleted: b)." and not client.notices()
    assert "-old\n+new\n" in rig.cli("diff", told["run"])[1]
    assert "Add --yes" in rig.cli("undo")[2]
    for after in (["a"], ["a", "b"]):
        client.call({"type": "prompt", "message": "/undo"})
        assert sorted(os.listdir(rig.project)) == after
    client.call({"type": "prompt", "message": "again"})
    client.close()
    assert "The user took back changes" in str(rig.bodies()[-1])
    assert rig.cli("undo", "--yes")[0] == 0 and (rig.project / "a").read_text() == "new\n"


def test_what_the_old_jail_took_back_is_still_in_the_audit(make_rig):
    rig = make_rig()
    audit = Audit(Places(rig.home, rig.agent, rig.project))
    audit.record("tamper", None, ".git/config")
    audit.close()
    assert ".git/config" in rig.cli("audit", "--kind", "tamper")[1]
