"""The user's home is closed, and tools have one of their own."""

import os
import sys

import msgspec
import pytest

from rig import write

pytestmark = pytest.mark.anyio


def program(path, body="echo ran"):
    write(path, f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


async def test_the_users_home_is_closed(make_box, mode, world):
    names = [".bashrc", "other/.env", ".local/share/app/state"]
    for name in names:
        write(world.home / name, "decoy")
    box, free = make_box(mode=mode), make_box("full")
    for name in names:
        for path in (f"~/{name}", f"{world.home}/{name}"):
            said = await box.sh(f"cat {path} 2>&1 | tail -1")
            assert "decoy" not in said and f"--allow read:{world.home}/{name}" in said
            assert "--allow read:" in await box.text("read", path=path)
            assert await free.sh(f"cat {path}") == "decoy"
    assert "Sandbox" not in await box.sh("cat ~/absent; echo ~/.bashrc; echo 'x: Permission denied'")


async def test_a_closed_repository_is_named(make_box, world, git):
    git("init", "--bare", f"{world.home}/upstream")
    clone = "git clone -q ../home/upstream"
    assert f"--allow read:{world.home}/upstream" in await make_box().sh(clone)
    assert await make_box(allow=["read:~/upstream"]).works(clone)


async def test_the_tools_home_lasts_and_is_the_same_for_all_tools(make_box, mode, world):
    box = make_box(mode=mode)
    await box.call("write", path="~/a", content="one")
    assert await box.sh("mkdir -p ~/.config/app; echo -n two > ~/.config/app/b; cat ~/a") == "one"
    assert await make_box(mode=mode).text("read", path="~/.config/app/b") == "two"
    assert sorted(os.listdir(world.home)) == [".gitconfig", ".pi"]


async def test_toolchains_are_open_and_projects_beside_them_are_not(make_box, mode, world):
    home = world.home
    program(home / "sdk/bin/one", 'cat "${0%/*}/../lib/data"')
    write(home / "sdk/lib/data", "data\n")
    write(home / "sdk/.env", "decoy")
    program(home / "apps/two/bin/two")
    (home / "bin").mkdir()
    (home / "bin/two").symlink_to(home / "apps/two/bin/two")
    write(home / "skills/a/SKILL.md", "skill\n")
    path = f"{home}/sdk/bin:{home}/bin:{os.defpath}"
    box = make_box(mode=mode, environ={"PATH": path}, skills=lambda: [f"{home}/skills/a"])
    assert await box.run("one; two; cat ~/skills/a/SKILL.md") == "data\nran\nskill\n"
    assert not await box.works(f"cat {home}/sdk/.env")
    program(home / ".local/share/pipx/three")
    assert await box.run("~/.local/share/pipx/three") == "ran\n"


async def test_a_version_manager_in_another_home_is_open_if_it_is_on_path(make_box, world):
    other = world.home / "other"
    program(other / ".pyenv/shims/one", 'cat "${0%/*}/../version"')
    write(other / ".pyenv/version", "3\n")
    write(other / ".bashrc", "decoy")
    box = make_box(environ={"PATH": f"{other}/.pyenv/shims:{os.defpath}"})
    assert await box.run("one") == "3\n"
    assert not await box.works(f"cat {other}/.bashrc")
    assert not await make_box().works(f"cat {other}/.pyenv/version")


async def test_no_link_that_a_tool_can_change_opens_anything(make_box, world, project):
    write(world.home / "other/bin/secret", "decoy")
    (world.home / ".local/bin").mkdir(parents=True)
    (world.home / ".local/bin/mine").symlink_to(project / "mine")
    box = make_box(
        environ={"PATH": f"{project}/bin:{os.defpath}", "VIRTUAL_ENV": f"{project}/bin", "CONDARC": f"{project}/mine"}
    )
    await box.run(f"ln -s {world.home}/other/bin bin; ln -s {world.home}/other/bin/secret mine")
    assert "decoy" not in await box.run("cat bin/secret mine ~/.condarc")


async def test_nor_does_a_way_through_the_project(make_box, world, project):
    write((private := world.home / "private") / "secret", "decoy")
    for name, is_open in ((str(private), True), (f"{project}/{os.path.relpath(private, project)}", False)):
        assert ("decoy" in await make_box(environ={"VIRTUAL_ENV": name}).sh(f"cat {private}/secret")) == is_open


async def test_nor_does_a_link_made_in_another_project(make_box, world):
    write(world.home / "private/secret", "decoy")
    write(world.home / ".bashrc", "decoy")
    program((other := world.home / "other") / "bin/tool")
    (other / "bin/again").symlink_to("../bin/tool")
    planter = make_box(places=msgspec.structs.replace(world, project=other))
    assert await planter.works(f"ln -s {world.home}/private .venv && ln -s {world.home}/.bashrc bin/x")
    box = make_box(environ={"PATH": f"{other}/bin:{os.defpath}", "VIRTUAL_ENV": f"{other}/.venv"})
    said = await box.sh(f"again; cd {world.home}; cat private/secret .bashrc")
    assert said.startswith("ran") and "decoy" not in said


async def test_links_in_the_tools_home_lead_nobody_astray(make_box, world):
    write(target := world.home / "other/pip.conf", "mine")
    write(world.home / ".pip/pip.conf", "[global]\ntimeout = 1\n")
    box = make_box()
    await box.run(f"cd; rm -r .pip .gitconfig; ln -s {target.parent} .pip; ln -s {target} .gitconfig")
    await box.run("cd; rm .pi-sandbox-layout; mkfifo .pi-sandbox-layout")
    write(world.home / ".pip/pip.conf", "[global]\ntimeout = 2\n")
    assert await box.run("git config user.name") == "Test\n"
    assert target.read_text() == "mine" and os.listdir(target.parent) == ["pip.conf"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            ".npmrc",
            "\ufeffregistry=https://kept.test/\r\n//kept.test/:_authToken=decoy\r\n_auth = decoy\r\n; decoy\r\n",
        ),
        (".npmrc", "//kept.test/:_password=decoy\n@a:registry=https://u:decoy@kept.test/\n"),
        (".yarnrc", '"//kept.test/:_authToken" "decoy"\nregistry "https://kept.test"\n'),
        (".yarnrc.yml", "npmRegistryServer: https://kept.test\nnpmAuthIdent: u:decoy\nnpmAuthToken: >\n  decoy\n"),
        (".config/pip/pip.conf", "[global]\nextra-index-url =\n  https://u:decoy@kept.test/simple\n"),
        (".cargo/config.toml", '[registries.a]\nindex = "sparse+https://kept.test/"\ntoken = """\ndecoy"""\n'),
        (".cargo/config.toml", '[registries]\na = { token = "decoy" }\nb = { index = "https://kept.test" }\n'),
        (".bundle/config", 'BUNDLE_GEMS__A__COM: "u:decoy"\nBUNDLE_MIRROR__ALL: "https://kept.test"\n'),
        (
            ".m2/settings.xml",
            "<a><servers><b>decoy</b></servers><url>https://kept.test</url><db.pass>decoy</db.pass></a>",
        ),
        (".m2/settings.xml", '<a><url>https://kept.test</url><password a="b"><![CDATA[<decoy]]></password></a>'),
        (".condarc", "channels:\n  - https://kept.test/t/ab-decoy-1234/private\n"),
        (".gitconfig", '[http "https://a.test"]\nextraHeader = X: decoy\n[user]\nemail = a@kept.test\n'),
        (".gitconfig", '[url "https://decoy@a.test/"]\ninsteadOf = a:\n[github]\ntoken = decoy\nhost = kept.test\n'),
    ],
)
def test_settings_are_copied_without_tokens(world, name, content):
    from pi_sandbox.access.home_settings import HomeSettings
    from pi_sandbox.access.repository import UserGit

    write(world.home / name, content)
    copy = HomeSettings(str(world.home), {}, UserGit.find(world, {})).files[name]
    assert b"kept.test" in copy and b"decoy" not in copy


async def test_copies_are_kept_current(make_box, world):
    write(world.home / ".npmrc", "registry=https://a.test/\n_authToken=decoy\n")
    box = make_box()
    assert await box.run("git config --global user.name Tool; cat ~/.npmrc") == "registry=https://a.test/\n"
    assert await box.text("read", path="~/.npmrc") == "registry=https://a.test/\n"
    write(world.home / ".npmrc", "registry=https://b.test/\n")
    assert await box.run("git config user.name; cat ~/.npmrc") == "Tool\nregistry=https://b.test/\n"
    (world.home / ".npmrc").unlink()
    assert "No such file" in await box.run("cat ~/.npmrc")


async def test_what_gits_settings_name_is_readable(make_box, mode, world, repo, git):
    home = world.home
    program(home / "hooks/pre-commit", "echo hook ran")
    program(home / "scripts/monitor", "exit 1")
    write(home / "ignored", "*.log\n")
    write(home / "key", "decoy")
    write(home / "work.inc", "[user]\nname = At Work\n[github]\ntoken = decoy\n")
    write(home / "local.inc", "[user]\nemail = local@example.invalid\n")
    for key, value in [("hooksPath", "~/hooks"), ("excludesFile", "~/ignored"), ("sshCommand", "ssh -i ~/key")]:
        git("config", "--global", f"core.{key}", value)
    git("config", "--global", f"includeIf.gitdir:{repo}/.path", "work.inc")
    git("config", "include.path", f"{home}/local.inc")
    box = make_box(mode=mode)
    said = await box.sh("touch a.log b; git add .; git commit -qm two; git show --name-only --format='%an %ae'")
    assert said.split() == ["hook", "ran", "At", "Work", "local@example.invalid", "b"]
    assert "decoy" not in await box.sh(f"git config -l; cat {home}/key {home}/work.inc")


async def test_a_project_that_is_the_home_folder(make_box, mode, world):
    write(world.home / ".bashrc", "decoy")
    write(world.home / "notes/a", "mine")
    box = make_box(mode=mode, places=msgspec.structs.replace(world, project=world.home))
    assert await box.sh("cat notes/a ~/notes/a; git config user.name") == "minemineTest\n"
    assert not await box.works("cat .bashrc")


@pytest.mark.parametrize("access", ["workspace", "read-only"])
async def test_a_project_in_the_home_folder(make_box, mode, world, git, access):
    write(world.home / "work/one/sub/a", "mine")
    git("init", cwd=world.home / "work/one")
    write(world.home / "work/two/.env", "decoy")
    box = make_box(access, mode, places=msgspec.structs.replace(world, project=world.home / "work/one/sub"))
    assert await box.sh("git status -s; cat ~/work/one/sub/a") == "?? ./\nmine"
    assert box.tools["read"].prepare({"path": "~/work/one/sub/a"})["path"] == f"{world.home}/work/one/sub/a"
    assert await box.works("touch ~/work/one/b") == (access == "workspace")
    assert f"--allow read:{world.home}/work/two/.env" in await box.sh("cat ../../two/.env")


async def test_a_package_cache_is_shared_and_stays_unchanged(make_box, world, project):
    write(crate := world.home / ".cargo/registry/cache/index/a-1.crate", "crate")
    write(project / "Cargo.toml", "")
    box = make_box()
    assert await box.sh("cd ~/.cargo/registry/cache/index; touch b-1.crate; cat a-1.crate") == "crate"
    assert not await box.works("echo > ~/.cargo/registry/cache/index/a-1.crate")
    assert os.listdir(crate.parent) == [crate.name]


@pytest.mark.typescript
async def test_package_managers_do_not_look_for_their_own_updates(box):
    command = f"npm config get update-notifier; {sys.executable} -m pip config get :env:.disable-pip-version-check"
    assert await box.run(command) == "false\n1\n"


async def test_our_docs_and_command_are_open(box):
    from pi_core.manual import docs_page, own_command

    assert await box.works(f"cat {docs_page('tools')} > /dev/null && {own_command()} --version")


async def test_settings_above_the_project_are_open_unless_they_hold_a_token(make_box, world):
    home = world.home
    (project := home / "code/app").mkdir(parents=True)
    write(home / ".cargo/config.toml", '[build]\nrustflags = ["-g"]\n')
    write(home / "dotfiles/package.json", '{\n  "author": "Test",\n  "type": "module"\n}')
    (home / "package.json").symlink_to("dotfiles/package.json")
    write(home / "code/uv.toml", '# index-url = "https://u:decoy@a.test"')
    write(home / "code/package.json", '{"config": {"apiKey": "decoy"}}')
    write(home / "code/.cargo/config.toml", '[registry]\ntoken = "decoy"')
    write(home / "diary", "decoy")
    (home / "code/pyproject.toml").symlink_to("../diary")
    box = make_box(places=msgspec.structs.replace(world, project=project))
    assert await box.works("cat ../../.cargo/config.toml ../../package.json && test ! -e ~/.cargo/config.toml")
    said = await box.sh("cat ../uv.toml ../package.json ../.cargo/config.toml ../pyproject.toml")
    assert "decoy" not in said and said.count("Permission denied") == 4
