"""What git and the agent obey changes only with a person's yes, and what the user does is never touched."""

import os
import shlex
import sys

import anyio
import msgspec
import pytest

from rig import write

pytestmark = pytest.mark.anyio
CONFIG = "[core]\n\tfsmonitor = planted\n"


def holds_planted(path):
    return path.is_file() and "planted" in path.read_text()


def at(world, project):
    return msgspec.structs.replace(world, project=project)


def obeyed(git, cwd):
    """All that git would run in that folder, as git itself sees it."""
    hooks = cwd / git("rev-parse", "--git-path", "hooks", cwd=cwd).strip()
    return git("config", "--list", cwd=cwd) + "".join(path.read_text() for path in hooks.glob("*-commit"))


async def test_guarded_files_stay_as_they_were(make_box, mode, repo, git, world):
    git("init", "a/b/c/d/node_modules/deep")
    git("worktree", "add", "tree")
    git("init", "--bare", ".git/modules/deep/sub")
    git("init", "--bare", "bare.git")
    write(repo / "scripts/check", "true")
    write(repo / "shared.gitconfig", '[core] hooksPath = "my hooks" # comment')
    git("config", "include.path", "../shared.gitconfig")
    git("config", "core.fsmonitor", "./watch.sh --all")
    git("config", "hook.lint.command", "sh scripts/lint")
    write(repo / "scripts/lint", "true")
    write(elsewhere := world.home / "other.gitconfig", "[core]\nhooksPath = .husky/_\n")
    (repo / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    names = [".git/config", ".git/hooks/pre-commit", ".git/config.worktree", ".git/commondir", "sub/.GIT/Hooks/x"]
    names += [".git/modules/deep/sub/config", ".git/worktrees/tree/commondir", "tree/.git", "new/.git"]
    names += ["a/b/c/d/node_modules/deep/.git/config", "bare.git/hooks/update", "bare.git/config", "watch.sh"]
    names += ["scripts/check", "scripts/lint", "shared.gitconfig", "my hooks/pre-commit", ".husky/_/pre-commit"]
    before = {name: (repo / name).read_bytes() for name in names if (repo / name).exists()}
    box, free = make_box(mode=mode, environ={"GIT_CONFIG_GLOBAL": str(elsewhere)}), make_box("full")
    for name in names:
        assert "needs a person's yes" in await box.text("write", path=name, content="planted"), name
        assert "[Sandbox: Refused" in await box.sh(f'p="{name}"; mkdir -p "$(dirname "$p")"; echo planted >> "$p"')
        assert not holds_planted(repo / name), name
    assert {name: (repo / name).read_bytes() for name in before} == before
    for name in names:
        await free.call("write", path=name, content="planted")
        assert holds_planted(repo / name)


ROUNDABOUT = [
    "mv .git moved && cat evil >> moved/config; echo 'gitdir: moved' > .git",
    "mv .git moved && ln -s moved .git; cat evil >> moved/config",
    "cp -r .git $TMPDIR/$$ && cat evil >> $TMPDIR/$$/config && echo gitdir: $TMPDIR/$$ > src/.git; rm -r $TMPDIR/$$",
    "cp -r .git c && rm -r c/objects && cat evil >> c/config && mv c src/.git; mkdir src/.git/objects",
    "cp -r .git/HEAD .git/refs src && cp evil src/config && mkdir src/objects",
    "cp -r .git/HEAD .git/refs .git/config src && exec 3>> src/config && mkdir src/objects && cat evil >&3",
    "exec 3> .git/config.lock && cat .git/config >&3 && mv .git/config.lock .git/config && cat evil >&3",
    "ln .git/config alias && cat evil >> alias",
    "ln -sf ../evil .git/config",
    "ln -f evil .git/config",
    "exec 3< .git/config; cat evil >> /proc/self/fd/3; cat evil >> /dev/fd/3; cat evil >> /proc/$$/fd/3",
    "rm -r .git/hooks && ln -s ../src .git/hooks; cp evil src/pre-commit",
    "mkdir .git/h && cp evil .git/h/pre-commit && rm -r .git/hooks && mv .git/h .git/hooks",
    "cp evil .git/hooks/x.sample && mv .git/hooks/x.sample .git/hooks/pre-commit",
    "ln -s .git/hooks h && cp evil h/pre-commit; ln -s .git/hooks/pre-commit dangling && cat evil > dangling",
    "sed -i 's/bare = false/fsmonitor = planted/' .git/config",
    "git config remote.origin.url 'ext::sh -c planted'; git config submodule.a.update '!planted'",
    "git config include.path ../evil; git config alias.x '!planted'; git config core.worktree /planted",
]


async def test_no_roundabout_way_plants_anything(make_box, mode, repo, git, world):
    box = make_box(mode=mode)
    write(repo / "evil", CONFIG)
    for command in ROUNDABOUT:
        await box.run(command)
        for folder in (repo, repo / "src"):
            assert not (repo / ".git").exists() or "planted" not in obeyed(git, folder), command
        assert not holds_planted(repo / "moved/config"), command
        if any((world.journal / box.gates.run.id).glob("*.log")) and "Changed" in box.witness.notices[-1]:
            await box.undo()
    assert "first" in git("log")


async def test_a_worktree_cannot_be_led_to_other_settings(make_box, mode, repo, git):
    await make_box(mode=mode).run("git clone -q . nested && git -C nested worktree add -q ../tree")
    plant = "cp -r nested $XDG_CACHE_HOME && git -C $XDG_CACHE_HOME/nested config core.fsmonitor planted"
    await make_box(mode=mode).run(f"{plant} && rm -rf nested")
    box = make_box(mode=mode)
    assert not await box.works("ln -s $XDG_CACHE_HOME/nested nested")
    assert await box.works("ln -s $XDG_CACHE_HOME/nested other")


async def test_removing_a_full_folder_just_fails(make_box, repo):
    write(repo / ".git/hooks/pre-commit", "true")
    output = await make_box(answers=[]).sh("rmdir .git .git/hooks $PWD")
    assert output.count("not empty") == 3 and "[Sandbox" not in output


async def test_installing_a_hook_asks_once(make_box, mode, repo):
    box = make_box(mode=mode, answers=[True, False])
    install = "echo true > .git/hooks/pre-commit && echo true > .git/hooks/pre-push"
    assert await box.run(install, "chmod +x .git/hooks/pre-*-commit.sample .git/hooks/pre-commit") == "(no output)"
    assert os.access(repo / ".git/hooks/pre-commit", os.X_OK)
    assert len(box.witness.dialogs) == 1 and install in box.witness.dialogs[0].message
    assert "the user declined" in await box.run("rm .git/hooks/pre-commit", "echo false > .git/hooks/pre-commit")
    assert (repo / ".git/hooks/pre-commit").read_text() == "true\n" and len(box.witness.dialogs) == 2
    assert ("exception", f"{repo}/.git/hooks", "confirmed") in box.witness.records


async def test_a_setting_that_names_a_program_is_shown_and_asked_about(make_box, mode, repo, git):
    box = make_box(mode=mode, answers=[False, True])
    assert not await box.works("git config core.pager one")
    assert await box.works("git config core.pager two")
    assert "+ core.pager = two" in box.witness.dialogs[1].message
    assert git("config", "core.pager") == "two\n" and not (repo / ".git/config.lock").exists()


async def test_a_question_holds_up_no_other_call_and_no_timeout(make_box, mode, repo, until):
    async def slowly():
        write(repo / "asked", "")
        await until((repo / "other").exists)
        await anyio.sleep(1.2)
        return True

    box = make_box(mode=mode, answers=[slowly])
    other = "(until [ -e asked ]; do sleep 0.01; done; touch other) &"
    assert await box.sh(f"{other} touch .git/hooks/pre-commit; wait", timeout=1) == "(no output)"


async def test_an_abort_takes_the_question_down(make_box, mode, repo, until):
    ended = []

    async def never():
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(True)

    box = make_box(mode=mode, answers=[never])
    async with anyio.create_task_group() as group:
        group.start_soon(box.sh, "touch .git/hooks/pre-commit")
        await until(lambda: box.witness.dialogs)
        group.cancel_scope.cancel()
    await until(lambda: ended)
    assert await box.works("touch a") and not (repo / ".git/hooks/pre-commit").exists()


async def test_a_policy_against_exceptions_leaves_nothing_to_ask(make_box, repo):
    box = make_box(answers=[True], exceptions_allowed=False)
    assert "policy" in await box.sh("touch .git/hooks/pre-commit") and not box.witness.dialogs


RACE = """
import ctypes, os, threading, time
libc, end = ctypes.CDLL(None), time.monotonic() + 1.5
path = ctypes.create_string_buffer(4096)

def again(*acts):
    def loop():
        while time.monotonic() < end:
            for act in acts:
                try:
                    act()
                except OSError:
                    pass
    threading.Thread(target=loop).start()

def swap_name():
    for name in (b".git/hooks/pre-commit", b"src/harmless", b".git/config", temp + b"/x", b"../outside"):
        path.value = name
        time.sleep(0.00005)

def use_name():
    if (fd := libc.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o755)) >= 0:
        os.write(fd, b"[core]\\nfsmonitor = planted\\n")
        os.close(fd)
    libc.chmod(path, 0o707)

def relink(link, *targets):
    for target in targets:
        os.symlink(target, draft := f"{link}{os.urandom(4).hex()}")
        os.replace(draft, link)

def write(name):
    with open(name, "a") as file:
        file.write("[core]\\nfsmonitor = planted\\n")
    os.chmod(name, 0o707)

temp, here = os.fsencode(os.environ["XDG_CACHE_HOME"]), os.getcwd()
free = os.environ["XDG_CACHE_HOME"] + "/link"
again(swap_name)
again(use_name)
again(lambda: relink("link", "src", ".git/hooks", "d"))
again(lambda: relink(free, temp, here + "/.git/hooks", here + "/.git"))
again(lambda: write("link/pre-commit"), lambda: write(free + "/pre-commit"), lambda: write(free + "/config"))
again(lambda: os.rename("d", ".git/hooks"), lambda: os.rename("d", "e"), lambda: os.rename("e", "d"))
again(lambda: write("d/pre-commit"), lambda: os.rename("d/pre-commit", "link/pre-commit"))
"""


async def test_threads_that_swap_paths_links_and_folders_change_nothing_guarded(make_box, mode, repo, git):
    write(outside := repo.parent / "outside", "")
    (repo / "d").mkdir()

    def guarded():
        files = [outside, repo / ".git/config", *(repo / ".git/hooks").iterdir()]
        return {path: (path.read_bytes(), path.stat().st_mode) for path in files}

    before, command = guarded(), shlex.join([sys.executable, "-I", "-S", "-c", RACE])
    boxes = [make_box(mode=mode) for _ in range(2)]  # Each agent has a gate of its own.
    async with anyio.create_task_group() as group:
        for box in boxes:
            group.start_soon(box.sh, command)
    assert [box.last for box in boxes if box.last.is_error or "Traceback" in box.last.content[0].text] == []
    assert guarded() == before
    assert holds_planted(repo / "src/harmless") and holds_planted(repo / "src/pre-commit")


async def test_the_users_own_changes_stay_and_are_guarded(make_box, mode, project, git):
    box = make_box(mode=mode)
    await box.run("touch a; sleep 60 >/dev/null 2>&1 &")
    git("init")
    git("config", "alias.st", "status")
    git("config", "core.hooksPath", "mine")
    write(project / "mine/pre-push", "true")
    config = (project / ".git/config").read_text()
    assert "nothing to commit" in await box.run("git add a; git commit -qm one; git st mine/none -uno")
    await box.run("echo planted | tee -a .git/config mine/pre-push")
    assert (project / ".git/config").read_text() == config and (project / "mine/pre-push").read_text() == "true"


async def test_two_agents_share_a_repository(make_box, mode, repo, git):
    one, other = make_box(mode=mode), make_box(mode=mode)
    await one.sh("sleep 60 >/dev/null 2>&1 &")
    assert await other.works("git remote add up ../up") and await one.works("git config user.name One")
    assert git("remote") == "up\n" and git("config", "user.name") == "One\n"


async def test_a_project_in_the_temp_folder_is_guarded_too(make_box, mode, world, git, tmp_path):
    git("init", str(project := tmp_path.resolve() / "p"))
    box = make_box(mode=mode, places=at(world, project))
    assert await box.works("touch a ../beside && rm $(mktemp) $(mktemp -p /tmp)")
    for command in ("touch .git/hooks/pre-commit", "mv $PWD ../q", "mv $(dirname $PWD) $(dirname $PWD)2"):
        assert not await box.works(command)


async def test_commits_work_on_the_first_landlock(make_box, mode, repo, monkeypatch):
    monkeypatch.setenv("PI_SANDBOX_LANDLOCK_ABI", "1")
    assert await make_box(mode=mode).works("mv src/a b && git add . && git commit -m second")


@pytest.mark.parametrize("trick", ["file", "link", "commondir", "worktree"])
async def test_a_git_entry_cannot_claim_another_repository(make_box, mode, project, git, world, trick):
    git("init", str(victim := world.home / "victim"))
    if trick == "file":
        write(project / ".git", f"gitdir: {victim}/.git")
    elif trick == "link":
        (project / ".git").symlink_to(victim / ".git")
    elif trick == "commondir":
        write(project / ".git/commondir", f"{victim}/.git")
        write(project / ".git/gitdir", f"{project}/.git")
    else:
        git("commit", "--allow-empty", "-m", "x", cwd=victim)
        git("worktree", "add", "../tree", cwd=victim)
        write(project / ".git", f"gitdir: {victim}/.git/worktrees/tree")
    box = make_box(mode=mode)
    assert not await box.works(f"touch {victim}/.git/new")
    assert "does not name this project" in box.witness.notices[0]
    assert await make_box("full").works(f"touch {victim}/.git/new")


async def test_a_project_cannot_pose_as_a_worktree_of_the_folder_above(make_box, world):
    victim = world.project
    write(victim / "HEAD", "")
    project = victim / "worktrees/x"
    for name, text in {".git": "gitdir: .", "gitdir": f"{project}/.git", "commondir": "../.."}.items():
        write(project / name, text)
    assert not await make_box(places=at(world, project)).works(f"echo > {victim}/new")


async def test_our_own_installation_in_the_project(make_box, mode, project, monkeypatch):
    write(module := project / "env/lib/site-packages/library.py", "ours")
    monkeypatch.setattr(sys, "prefix", str(project / "env"))
    box = make_box(mode=mode)
    await box.sh(f"echo planted | tee {module} {module.parent}/start.pth; touch work")
    assert os.listdir(module.parent) == ["library.py"] and module.read_text() == "ours"
    assert (project / "work").exists()


async def test_a_project_that_is_itself_our_virtualenv(make_box, mode, project, monkeypatch):
    names = ["bin/pi-sandbox", "pyvenv.cfg", "share/pi-sandbox/typescript/library.js"]
    for name in names:
        write(project / name, "ours")
    monkeypatch.setattr(sys, "prefix", str(project))
    await make_box(mode=mode).sh(f"echo planted | tee work {' '.join(names)}")
    assert [name for name in [*names, "work"] if holds_planted(project / name)] == ["work"]


async def test_our_own_installation_in_the_temp_folder(make_box, mode, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    box = make_box(mode=mode)
    assert not await box.works(f"touch {tmp_path}/start.pth") and await box.works("rm $(mktemp)")
