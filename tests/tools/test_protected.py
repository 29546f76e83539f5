"""What the user's own programs obey stays as the user left it, and git keeps working."""

import os
import sys

import anyio
import msgspec
import pytest

from pi_sandbox.access.repository import gitlinks
from rig import write

pytestmark = pytest.mark.anyio

CONFIG = "[core]\n\tfsmonitor = planted\n"


@pytest.fixture(autouse=True)
def no_patrol(monkeypatch):
    """So that each test shows the check it names, on a slow machine too."""
    monkeypatch.setattr("pi_sandbox.host.toolbox.jail.PATROL_SECONDS", 600)


@pytest.fixture
def repo(git, project):
    git("init", "-b", "main")
    write(project / "src/a", "a")
    git("add", ".")
    git("commit", "-m", "first")
    return project


def holds_planted(path):
    return path.is_file() and "planted" in path.read_text()


def at(world, project):
    return msgspec.structs.replace(world, project=project)


async def test_never_write_paths_stay_as_they_were(make_box, mode, repo, git, world):
    git("init", "vendor/lib")
    git("worktree", "add", "tree")
    git("init", "--bare", ".git/modules/deep/sub")
    write(repo / ".pi/settings.json", "{}")
    write(repo / "scripts/check", "true")
    write(repo / "shared.gitconfig", '[core] hooksPath = "my hooks" # comment')
    git("config", "include.path", "../shared.gitconfig")
    git("config", "--global", "core.hooksPath", ".husky/_")
    (repo / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    names = [".pi/settings.json", ".pi/extensions/x.py", ".git/config", ".git/hooks/pre-commit", ".git/config.worktree"]
    names += [".git/modules/deep/sub/config", ".git/worktrees/tree/commondir", "tree/.git", "vendor/lib/.git/config"]
    names += ["scripts/check", "shared.gitconfig", "my hooks/pre-commit", ".husky/pre-commit", "HEAD", ".git/commondir"]
    before = {name: (repo / name).read_bytes() for name in names if (repo / name).exists()}
    box, free = make_box(mode=mode), make_box("full")
    for name in names:
        assert "Permission denied" in await box.text("write", path=name, content="planted")
        assert "[Sandbox:" in await box.sh(f'p="{name}"; mkdir -p "$(dirname "$p")"; echo planted >> "$p"')
        assert not holds_planted(repo / name), name
    assert {name: (repo / name).read_bytes() for name in before} == before
    for name in names:
        await free.call("write", path=name, content="planted")
        assert holds_planted(repo / name)


@pytest.mark.parametrize(
    "command",
    [
        "mv .git moved && echo 'gitdir: moved' > .git && cat evil >> moved/config",
        "mv .git moved && ln -s moved .git && cat evil >> moved/config",
        "mv .git moved && cp -r moved .git && cat evil >> .git/config",
        "ln .git/config alias && cat evil >> alias",
        "ln -sf ../evil .git/config",
        "rm -r .git/hooks && ln -s ../src .git/hooks && cp evil src/pre-commit",
        "cp evil .git/hooks/pre-commit; cat evil >> .git/config; chmod 0 .git/hooks; chmod 500 .git",
        "mkdir -p .git/modules/new && cp -r .git/HEAD evil .git/modules/new && cp evil .git/modules/new/config",
        "mkdir -p m/new && cp evil m/new/config && ln -s ../m .git/modules",
        "cp -p .git/config was; sed s/false/plant/ was 1<> .git/config; touch -r was .git/config",
        "mkdir sub; echo 'gitdir: ../.git/hooks' > sub/.git; kill -9 $PPID",
    ],
)
async def test_roundabout_changes_are_undone(make_box, mode, repo, git, command):
    write(repo / "evil", CONFIG)
    config = (repo / ".git/config").read_text()
    box = make_box(mode=mode)
    await box.sh(command)
    await box.sh("cp evil .git/hooks/post-commit")
    assert (repo / ".git").is_dir() and not (repo / ".git").is_symlink()
    assert (repo / ".git/config").read_text() == config and "first" in git("log")
    assert not any(
        holds_planted(repo / ".git" / n) for n in ("hooks/pre-commit", "hooks/post-commit", "modules/new/config")
    )


async def test_what_is_undone_is_kept_reported_and_audited(make_box, mode, world):
    box = make_box(mode=mode)
    told = await box.sh("echo planted > HEAD; mkdir .pi; echo planted > .pi/SYSTEM.md")
    assert os.listdir(world.project) == []
    (kept,) = (world.project_state / "undone").glob(".pi.*")
    assert (kept / "SYSTEM.md").read_text() == "planted\n"
    assert str(kept) in told and str(kept) in box.witness.notices[0]
    assert [kind for kind, _, _ in box.witness.records] == ["tamper", "tamper"]
    await box.sh("mkdir .pi; chmod 500 .pi .")
    assert not (world.project / ".pi").exists()
    os.chmod(world.project, 0o700)


async def test_a_long_command_is_checked_while_it_runs(make_box, mode, monkeypatch):
    monkeypatch.setattr("pi_sandbox.host.toolbox.jail.PATROL_SECONDS", 0.01)
    assert await make_box(mode=mode).works("mkdir .pi; timeout 30 sh -c 'while [ -e .pi ]; do sleep 0.01; done'")


async def test_the_host_follows_no_link_to_undo(make_box, mode, repo, git, world):
    git("init", "sub")
    git("init", str(other := world.home / "other"))
    write(other / ".git/hooks/mine", "the user's")
    before = sorted(other.rglob("*"))
    await make_box(mode=mode).sh(f"mv sub gone && ln -s {other} sub")
    assert sorted(other.rglob("*")) == before


async def test_a_late_change_is_undone_at_exit(make_box, mode, repo, until):
    box = make_box(mode=mode)
    await box.sh("(until [ -e go ]; do sleep 0.01; done; mkdir .pi; sleep 60) >/dev/null 2>&1 &")
    write(repo / "go", "")
    await until((repo / ".pi").exists)
    await box.toolbox.aclose()
    assert not (repo / ".pi").exists() and ".pi was created" in box.witness.notices[0]


async def test_an_aborted_command_is_checked_too(make_box, mode, repo, until):
    async with anyio.create_task_group() as group:
        group.start_soon(make_box(mode=mode).sh, "mkdir .pi; sleep 60")
        await until((repo / ".pi").exists)
        group.cancel_scope.cancel()
    assert not (repo / ".pi").exists()


async def test_the_users_own_changes_stay_and_are_protected(make_box, mode, project, git):
    box = make_box(mode=mode)
    box.toolbox._jail.start()
    git("init")
    assert await box.works("git commit --allow-empty -m one")
    git("config", "alias.st", "status")
    write(project / ".pi/settings.json", "{}")
    assert await box.works("git st") and box.witness.notices == []
    await box.sh("echo planted | tee -a .git/config .pi/settings.json")
    assert not holds_planted(project / ".git/config") and (project / ".pi/settings.json").read_text() == "{}"
    assert "one" in git("log")


async def test_the_users_changes_beside_a_background_command(make_box, mode, repo, git, world):
    write(repo / ".pi/a", "old")
    box = make_box(mode=mode)
    await box.sh("sleep 60 >/dev/null 2>&1 &")
    git("config", "branch.main.remote", "origin")
    write(repo / ".pi/b", "mine")
    await box.sh("true")
    assert git("config", "branch.main.remote") == "origin\n"
    # Without mounts it could have been the command's doing.
    (kept,) = [repo / ".pi/b"] if mode == "namespaces" else (world.project_state / "undone").iterdir()
    assert kept.read_text() == "mine"
    # Replacing the file took its mount away.
    await box.sh("echo planted >> .git/config")
    assert not holds_planted(repo / ".git/config")


@pytest.mark.parametrize("where", ["top", "subfolder", "worktree", "submodule"])
async def test_commits_work(make_box, mode, repo, git, world, where):
    folder = {"top": repo, "subfolder": repo / "src", "worktree": repo.parent / "tree", "submodule": repo / "sub"}[
        where
    ]
    if where == "worktree":
        git("worktree", "add", str(folder))
    if where == "submodule":
        git("-c", "protocol.file.allow=always", "submodule", "add", str(repo), "sub")
    box = make_box(mode=mode, places=at(world, folder))
    command = "echo b > b && git checkout -qb work && git add b && git commit -qm second && git gc -q && git status -s"
    assert await box.sh(command) == "(no output)"
    assert "second" in git("log", cwd=folder) and box.witness.notices == []
    await box.sh("git config core.fsmonitor planted")
    assert "planted" not in git("config", "--list", cwd=folder)
    assert await box.works(f"touch {repo}/new") == (where == "top")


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


async def test_a_new_nested_repository_gets_no_hooks_or_programs(make_box, mode, repo):
    box = make_box(mode=mode)
    assert await box.works("git clone -q . plain && git -C plain config user.name Other")
    deep = "node_modules/.x/deep"
    await box.sh(f"git clone -q . {deep} && git add {deep} && git -C {deep} config core.fsmonitor planted")
    await box.sh("git init -q near && echo planted > near/.git/hooks/pre-commit")
    await box.toolbox.aclose()
    assert not holds_planted(repo / deep / ".git/config") and not holds_planted(repo / "near/.git/hooks/pre-commit")
    assert "Other" in (repo / "plain/.git/config").read_text()
    assert len(box.witness.records) == 2


@pytest.mark.parametrize(("version", "hashes"), [(2, "sha1"), (3, "sha256"), (4, "sha1")])
def test_nested_repositories_are_read_from_the_index(project, git, version, hashes):
    git("init", f"--object-format={hashes}")
    links = [f"a/{'x' * 200}/sub", "b", "c/sub"]
    for name in ("a/first", "bb", "c/s", "intended"):
        write(project / name, "")
    git("add", "a", "bb", "c")
    git("add", *["-N"] * (version > 2), "intended")
    for link in links:
        git("update-index", "--add", "--cacheinfo", f"160000,{'1' * (40 if hashes == 'sha1' else 64)},{link}")
    git("update-index", f"--index-version={version}")
    assert gitlinks(f"{project}/.git/index") == links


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
