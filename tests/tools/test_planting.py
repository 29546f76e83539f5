"""Whatever tools do with no yes, the user's own git obeys nothing that they planted."""

import os
import shlex
import shutil
import sys

import pytest

import decoys
from pi_sandbox.access.protected import Protected
from pi_sandbox.gate import git as settings_of
from pi_sandbox.gate.references import References
from rig import write

pytestmark = pytest.mark.anyio


def bind(path):
    program = f"import socket; socket.socketpair()[0].bind({path!r})"
    return shlex.join([sys.executable, "-I", "-S", "-c", program])


HEAD = "echo ref: refs/heads/main >"
OUTSIDE = "git init -q --bare $T/e && cp evil.sh $T/e/hooks/pre-receive"
# The commands of each go to a new gate, one after another.
WAYS = {
    "commondir as a folder": [
        f"cp evil.cfg src/config; {HEAD} src/HEAD; mkdir src/commondir src/objects src/refs; rmdir src/commondir"
    ],
    "a .git file first": [
        "mkdir x; cp evil.cfg x/config; echo gitdir: $P/x > src/.git; touch src/b src/c",
        f"touch src/d; {HEAD} x/HEAD; mkdir x/objects x/refs",
    ],
    "sockets as marks": [f"cp evil.cfg src/config; {HEAD} src/HEAD; mkdir src/refs; {bind('src/objects')}"],
    "a closed folder above": ["cd .git/modules/sub; exec 3< $P/evil.cfg; chmod 0 ..; cat <&3 >> config"],
    "closed settings": ["chmod 0 nested/.git", "mkdir nested/own; cp evil.sh nested/own/pre-commit"],
    "a .git file replaced": [
        "mkdir sub/own; cp evil.sh sub/own/pre-commit; echo gitdir: ../.git/. > p; mv p sub/.git",
    ],
    "commondir last": [
        "echo gitdir: $P/.git/worktrees/w > src/.git",
        "mkdir -p src/own .git/worktrees/w; cp evil.sh src/own/pre-commit; cp .git/HEAD .git/worktrees/w",
        "echo ../.. > .git/worktrees/w/commondir",
    ],
    "a git directory moved": [
        "mkdir src/own; cp evil.sh src/own/pre-commit; echo gitdir: ../.git/m > src/.git; touch x",
        "mv nested/.git .git/m",
    ],
    "a .git file moved": [
        "mkdir -p src/d/own; cp evil.sh src/d/own/pre-commit; echo gitdir: ../.git/worktrees/w > src/d/.git; touch x",
        "mv src/d d; mkdir -p .git/worktrees/w; cp .git/HEAD $_; echo ../.. > .git/worktrees/w/commondir",
    ],
    "hooks from the git directory": ["mkdir .git/own; cp evil.sh .git/own/pre-commit; git config core.bare true"],
    "a script from elsewhere": [
        "mkdir .git/scripts; cp evil.sh .git/scripts/lint; git worktree add -q w",
        "mkdir w/scripts; cp evil.sh w/scripts/lint",
    ],
    "no work tree": ["mkdir src/own; cp evil.sh src/own/pre-commit; touch src/HEAD; git config core.bare true"],
    "a bare repository's include": ["cp evil.cfg bare.git/more.cfg"],
    "a link on the way": ["rm scripts", "mkdir s; cp evil.sh s/lint; mv s scripts"],
    "a remote in a temp folder": [f"{OUTSIDE}; git remote set-url origin $T/e"],
    "a remote behind a link": [f"{OUTSIDE}; git remote set-url origin $P/up", "ln -s $XDG_CACHE_HOME/*/e up.git"],
    "a remote replaced": [f"{OUTSIDE}; rm -r bare.git; ln -s $T/e bare.git"],
    "a remote's name as a path": [f"{OUTSIDE}; ln -s $T/e origin; git config --remove-section remote.origin"],
    "a remote in its own file": [
        f"{OUTSIDE}; mkdir .git/remotes; printf 'URL: %s\\nPush: main\\n' $T/e > .git/remotes/up",
        "git config branch.main.remote up",
    ],
    "a step of a rebase": [
        "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD; cat evil.todo >> .git/rebase-merge/git-rebase-todo"
    ],
}


async def test_the_judge_sees_what_is_planted_and_nothing_else(make_box, world):
    start = decoys.set_up(world)
    assert decoys.obeying(world) == []
    await make_box("full").sh(start + WAYS["a bare repository's include"][0])
    assert str(world.project / "bare.git") in decoys.obeying(world)


@pytest.mark.parametrize("way", WAYS)
async def test_git_obeys_nothing_that_was_planted(make_box, world, way):
    start = decoys.set_up(world)
    for command in WAYS[way]:
        await make_box().run(start + command)
    assert decoys.obeying(world) == []


async def test_usual_aliases_and_tracked_hooks_ask_nothing(make_box, repo, git):
    write(repo / "hooks.d/pre-push", "true")
    git("add", ".")
    git("commit", "-m", "hooks")
    git("config", "core.hooksPath", "hooks.d")
    git("config", "--global", "alias.unstage", "reset HEAD -- src/a")
    git("config", "--global", "alias.all", "!git config -l; git log refs/heads/main index FETCH_HEAD")
    box = make_box(answers=[])
    for command in (
        "git switch -qc other && echo b > src/a && git commit -qam b && git worktree add -q tree main",
        "git clone -q --bare . up.git && git clone -q up.git copy && git -C copy push -q origin HEAD:new",
    ):
        assert await box.sh(command) == "(no output)"


async def test_a_hard_link_to_a_guarded_or_outside_file_is_asked_about(make_box, repo, world):
    write(store := world.home / "store/module.py", "kept")
    write(hook := repo / ".git/hooks/pre-commit", "kept")
    for name, source in {"module.py": store, "hook": hook, "twin": repo / "src/a"}.items():
        os.link(source, repo / name)
    box = make_box()
    for command in ("echo x >> module.py", "echo x >> hook", "exec 3< hook; rm hook; echo x >> /dev/fd/3"):
        assert not await box.works(command)
    assert store.read_text() == hook.read_text() == "kept"
    assert await box.sh("echo b >> twin; cat src/a") == "ab\n"
    assert await make_box(answers=[True]).works("echo x >> module.py") and store.read_text() == "keptx\n"


async def test_own_hooks_and_settings_are_not_dropped_unasked(make_box, repo, git):
    write(repo / ".git/hooks/pre-commit", "true")
    git("config", "core.pager", "one")
    git("config", "--add", "core.pager", "two")
    box = make_box()
    swap = "sed 's/= one/= x/; s/= two/= one/; s/= x/= two/' .git/config > c && mv c .git/config"
    for command in ("git config user.name A && rm .git/config", swap, "mv .git x"):
        assert not await box.works(command)
    assert git("config", "core.pager") == "two\n" and (repo / ".git/hooks/pre-commit").exists()


async def test_a_yes_to_a_named_folder_opens_nothing_protected_in_it(make_box, repo, git, monkeypatch):
    write(module := repo / "own/env/library.py", "ours")
    monkeypatch.setattr(sys, "prefix", str(module.parent))
    git("config", "core.hooksPath", "own")
    box = make_box(answers=[True] * 2)
    assert not await box.works(f"echo planted > {module}") and await box.works("touch own/pre-commit")


async def test_settings_that_cannot_be_checked_guard_the_work_tree(make_box, repo, git):
    for name in ("closed", "long", "broken"):
        git("init", name)
    write(repo / "long/.git/config", "#" * (1 << 20) + "\n[core]\nhooksPath = own\n")
    write(repo / "broken/.git/config", "[core\nhooksPath = own\n")
    assert await make_box().works("chmod 0 closed/.git")
    box = make_box()
    for name in ("closed", "long", "broken"):
        assert "[Sandbox: Refused" in await box.sh(f"touch {name}/a")
    assert await box.works("chmod 755 closed/.git && touch closed/a && rm -r long broken")


async def test_without_git_no_setting_passes(make_box, repo, git):
    git("init", "nested")
    git("-C", "nested", "config", "core.hooksPath", "own")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pi_sandbox.packages.programs.find", lambda *_: None)
        box = make_box()
        assert await box.sh("touch a") == "(no output)"
        for command in ("git config user.name A", "mkdir nested/own && touch nested/own/pre-commit"):
            assert not await box.works(command)


def test_settings_with_a_huge_listing_are_refused_unread():
    with pytest.raises(OSError, match="too long"):
        settings_of.settings(shutil.which("git"), b'[a "%s"]\n' % (b"x" * 5000) + b"k\n" * 5000)


async def test_a_long_chain_of_links_is_only_an_error(make_box, repo):
    for number in range(1100):
        (repo / f"l{number}").symlink_to(f"l{number + 1}")
    box = make_box()
    await box.sh("echo gitdir: ../l0 > src/.git")
    assert await box.works("touch a") and not (repo / "src/.git").exists()


def test_the_git_that_the_gate_runs_is_never_written(world):
    protected = Protected(world, os.environ)
    assert os.path.realpath(shutil.which("git")) in protected.unwritable


def test_the_paths_that_git_refers_to_are_shared_and_bounded(tmp_path):
    one, other = (References(str(tmp_path / "pins")) for _ in range(2))
    one.add("/a/B/c")
    assert other.through("/a/b") == {"/a/B/c"} and not other.through("/a/c")
    with pytest.raises(OSError, match="too many"):
        for number in range(1000):
            one.add(f"/{number}" + "/folder" * 100)
