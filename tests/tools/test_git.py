"""Everyday git works behind the gate, with no question asked."""

import shutil

import msgspec
import pytest

from rig import write

pytestmark = pytest.mark.anyio
LOCAL = "git -c protocol.file.allow=always"
EVERYDAY = [
    "git init -q -b main && echo a > a && git add . && git commit -qm one && git config user.name Other",
    "git clone -q --bare . up.git && echo up.git >> .git/info/exclude && git remote add origin $PWD/up.git",
    "git push -qu origin main && git switch -qc fix/#12 && git push -qu origin HEAD && git branch -m renamed",
    "test $(git rev-parse --abbrev-ref @{u}) = origin/fix/#12 && test -z $(git config core.symlinks)",
    "git branch config && git branch hooks/x && git branch -qD config hooks/x",
    "echo b > b && git add b && git commit -qm two && git rebase -q --force-rebase main",
    "echo c >> b && git stash -q && git stash pop -q && git checkout -q b && git gc -q",
    "git worktree add -q tree main && git -C tree commit -q --allow-empty -m in && git worktree move tree moved",
    "git worktree remove moved && git worktree prune",
    f"{LOCAL} submodule add -q $PWD/up.git vendor/hooks && git commit -qm sub && git submodule -q deinit -f --all",
    f"{LOCAL} submodule -q update --init && git -C vendor/hooks log -1 && git mv vendor/hooks lib && git commit -qm mv",
    f"git worktree add -q --detach tree && (cd tree && {LOCAL} submodule -q update --init && git -C lib status)",
    "rm -rf tree && git worktree prune && git rm -qf lib && git commit -qm gone && rm -rf .git/modules",
    "git sparse-checkout set none && git sparse-checkout disable",
    "git clone -q . build/_deps/x && cp -a build copy && tar cf t.tar copy && rm -rf build copy && tar xf t.tar",
    "git -C copy/_deps/x fsck && mv copy moved && rm -rf moved t.tar && git remote remove origin && git fsck",
]


async def test_everyday_git(make_box, mode, git):
    box = make_box(mode=mode, answers=[])
    for command in EVERYDAY:
        assert await box.works(command) and "[Sandbox" not in box.last.content[0].text, (command, box.last)
    assert git("status", "--short") == ""


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_large_file_storage(make_box, mode, repo, git):
    box = make_box(mode=mode, answers=[])
    command = "git lfs install --local && git lfs track '*.bin' && seq 9 > x.bin && git add . && git commit -qm lfs"
    assert await box.works(f"{command} && rm x.bin && git checkout -q x.bin"), box.last
    assert "git-lfs" in git("show", "HEAD:x.bin") and (repo / "x.bin").read_text().startswith("1\n")
    assert "git lfs pre-push" in (repo / ".git/hooks/pre-push").read_text()


@pytest.mark.parametrize("where", ["subfolder", "worktree", "submodule"])
async def test_a_checkout_is_whole_from_anywhere(make_box, mode, repo, git, world, where):
    names = [".pi/settings.json", ".husky/pre-push", ".githooks/pre-push", "top"]
    git("config", "--global", "core.hooksPath", ".githooks")
    git("switch", "-c", "other")
    for name in names:
        write(repo / name, "other")
    git("add", ".")
    git("commit", "-m", "second")
    git("switch", "main")
    top = {"subfolder": repo, "worktree": repo.parent / "tree", "submodule": repo / "sub"}[where]
    if where == "worktree":
        git("worktree", "add", str(top))
    if where == "submodule":
        git("-c", "protocol.file.allow=always", "submodule", "add", str(repo), "sub")
    box = make_box(mode=mode, places=msgspec.structs.replace(world, project=top / "src"))
    assert (
        await box.run("git switch -q other && git commit -q --allow-empty -m third && git status -s") == "(no output)"
    )
    assert [(top / name).read_text() for name in names] == ["other"] * 4
    assert ".githooks/pre-push, ../.husky/pre-push, ../.pi/settings.json" in box.witness.notices[-1]
    assert await box.works(f"touch {repo}/new") == (where == "subfolder")


async def test_without_a_gate(make_box, mode, repo, git):
    git("init", "nested")
    box = make_box(mode=mode, environ={"PI_SANDBOX_NO_GATE": "1"})
    assert await box.sh("cat src/a; git status -s src") == "a" and await box.works("rm $(mktemp)")
    assert await box.works("echo b > b && chmod +x b") == (mode == "namespaces")
    for command in ("touch .git/hooks/pre-commit", "git add b", "mv .git x", "touch nested/.git/x", "chmod 700 .."):
        assert not await box.works(command)
    assert "There is no gate here (PI_SANDBOX_NO_GATE is set)" in box.witness.notices[0]
