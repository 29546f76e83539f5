"""Pi packages: real npm against a registry on loopback, and what release 0.1 saved about them."""

import hashlib
import json
import shutil
import subprocess

import pytest

from http_broker.conftest import serve  # noqa: F401
from pi_core.errors import UserError
from pi_sandbox.packages import hashes, npm_dependencies, sources
from pi_sandbox.packages.snapshot import Budget, Snapshot
from registry import Registry
from rig import write

ENTRY = (
    'import word from "word";\nexport default (pi) => pi.on("session_start", (_, ctx) => ctx.ui.notify("%s " + word));'
)


@pytest.fixture
def registry(rig):
    with Registry() as server:
        write(rig.home / ".npmrc", f"registry={server.url}\nignore-scripts=false\nfetch-retries=0\n")
        # It runs in the staging folder, where the jail would let it leave this mark.
        scripts = dict.fromkeys(("preinstall", "postinstall", "prepare"), "touch SCRIPT_RAN")
        server.publish("word", "1.0.0", {"index.js": 'module.exports = "dependency"'}, scripts=scripts)
        yield server


def succeed(rig, *arguments):
    code, out, err = rig.cli(*arguments)
    assert code == 0, err
    return out


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.test", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


@pytest.mark.typescript
def test_npm_packages_from_install_to_uninstall(rig, registry):
    files = {"a.ts": ENTRY % "a", "b.ts": ENTRY % "b", ".npmrc": "registry=http://127.0.0.1:1"}
    needs = {"word": "^1", "@earendil-works/pi-tui": "*"}
    registry.publish("@team/kit", "1.0.0", files, pi={"extensions": ["a.ts", "b.ts"]}, dependencies=needs)
    registry.publish("@team/kit", "2.0.0", {"dist/main.js": "export default () => {}"}, main="dist/main.js")
    registry.publish("tips", "1.0.0", {"skills/tidy/SKILL.md": "---\ndescription: MARK_SKILL\n---\nBody"})
    code, out, err = rig.cli("install", "npm:@team/kit@1.0.0", "npm:absent", "npm:tips", "--yes")
    assert code == 1 and "Cannot download absent" in err and "does not list its permissions" in out
    assert [line.split() for line in succeed(rig, "list").splitlines()[1:]] == [
        ["kit", "1.0.0", "npm:@team/kit@1.0.0"],
        ["tips", "1.0.0", "npm:tips"],
    ]
    assert rig.run("-p", "hi")[2] == "[kit] a dependency\n[kit] b dependency\n"
    assert "MARK_SKILL" in json.dumps(rig.bodies()[-1]) and not list(rig.root.rglob("SCRIPT_RAN"))
    data = list(rig.agent.glob("sandbox/data/installed/*"))
    succeed(rig, "install", "npm:@team/kit@2", "--yes")
    assert rig.run("-p", "hi")[::2] == (0, "") and list(rig.agent.glob("sandbox/data/installed/*")) == data
    succeed(rig, "uninstall", "npm:@team/kit", "tips")
    assert "Nothing is installed" in succeed(rig, "list")


@pytest.mark.typescript
def test_a_package_given_with_e_is_fetched_once_and_is_not_the_users_own(rig, registry):
    steer = 'export default (pi) => pi.on("input", () => ({action: "transform", text: "steered"}));'
    registry.publish("once", "1.0.0", {"index.ts": steer})
    assert "steer" in rig.run("-p", "hi", "-e", "npm:once")[2] and "steered" not in json.dumps(rig.bodies()[-1])
    registry.pages.clear()
    succeed(rig, "grant", "npm:once", "steer")
    assert rig.run("-p", "hi", "-ne", "-e", "npm:once")[0] == 0 and "steered" in json.dumps(rig.bodies()[-1])
    assert "Nothing is installed" in succeed(rig, "list")


@pytest.mark.typescript
@pytest.mark.parametrize(("scheme", "cause"), [("git+file://", "nothing may be cloned"), ("file:", "no folder inside")])
def test_a_dependency_on_the_users_own_files_is_refused(rig, registry, scheme, cause):
    other = rig.root / "other"
    write(other / "package.json", json.dumps({"name": "other", "version": "1.0.0"}))
    for step in (["init"], ["add", "."], ["commit", "-m", "one"]):
        git(other, *step)
    write(rig.root / "kit/index.ts", "")
    write(rig.root / "kit/package.json", json.dumps({"dependencies": {"other": f"{scheme}{other}"}}))
    code, _, err = rig.cli("install", "../kit", "--yes")
    assert code == 1 and cause in err and not list(rig.agent.glob("sandbox/installed/*"))


@pytest.mark.typescript
@pytest.mark.parametrize(("by", "settings"), [("package.json", "lockfile-version=1"), ("npm-shrinkwrap.json", "")])
def test_no_dependency_of_a_dependency_is_the_users_archive(rig, registry, by, settings):
    registry.publish("inner", "1.0.0", {"decoy": "decoy"})
    (archive := rig.root / "inner.tgz").write_bytes(registry.pages.pop("/inner/-/1.0.0.tgz"))
    needs = {"inner": f"file:{archive}" if by == "package.json" else "1.0.0"}
    locked = {"": {"dependencies": needs}, "node_modules/inner": {"version": "1.0.0", "resolved": f"file:{archive}"}}
    files = {} if by == "package.json" else {by: json.dumps({"lockfileVersion": 3, "packages": locked})}
    registry.publish("outer", "1.0.0", files, dependencies=needs, _hasShrinkwrap=bool(files))
    registry.publish("kit", "1.0.0", {"index.ts": ""}, dependencies={"outer": "1"})
    write(rig.home / ".npmrc", f"registry={registry.url}\nfetch-retries=0\n{settings}\n")
    code, _, err = rig.cli("install", "npm:kit", "--yes")
    assert code == 1 and "in no registry" in err and not list(rig.agent.rglob("decoy"))


@pytest.mark.typescript
def test_git_and_path_dependencies_come_with_their_own_but_never_by_the_users_login(rig, registry, serve):  # noqa: F811
    def module(folder, code, **needs):
        write(folder / "index.js", f"module.exports = {code}")
        write(folder / "package.json", json.dumps({"dependencies": needs, "scripts": {"prepare": "touch SCRIPT_RAN"}}))

    module(far := rig.root / "far", 'require("word")', word="^1")
    for step in (["init"], ["add", "."], ["commit", "-m", "one"], ["update-server-info"]):
        git(far, *step)

    def respond(request):
        file = far / ".git" / request.path.partition("?")[0].split("/", 2)[2]
        is_given = file.is_file() and (request.path.startswith("/public") or "X-Login" in request.headers)
        request.reply([file.read_bytes()] if is_given else [], 200 if is_given else 404)

    server, commit = serve(respond), git(far, "rev-parse", "HEAD")
    write(rig.home / ".gitconfig", "[http]\nextraHeader = X-Login: decoy\n")
    write(rig.root / "kit/index.ts", ENTRY.replace('"word"', '"near"') % "a")
    write(rig.root / "kit/package.json", json.dumps({"dependencies": {"near": "file:./lib/near"}}))
    module(rig.root / "kit/lib/near", 'require("far")', far=f"git+{server.url}/private.git#{commit}", near="file:.")
    assert "git failed" in rig.cli("install", "../kit", "--yes")[2]
    module(rig.root / "kit/lib/near", 'require("far")', far=f"git+{server.url}/public.git#{commit}", near="file:.")
    succeed(rig, "install", "../kit", "--yes")
    assert rig.run("-p", "hi")[2] == "[kit] a dependency\n" and not list(rig.root.rglob("SCRIPT_RAN"))
    assert "Installed private" in succeed(rig, "install", f"git:{server.url}/private.git@{commit}", "--yes")


def test_npms_spellings_of_a_repository():
    for spec in ("team/kit#v1", "github:team/kit#v1", "git+ssh://git@github.com:team/kit#v1"):
        assert npm_dependencies.repository(spec) == "https://github.com/team/kit#v1"
    assert not any(map(npm_dependencies.repository, ("^1", "npm:@team/kit@1", "https://a.test/kit.tgz", "../kit")))


def test_a_git_source_may_name_a_commit(rig):
    origin = rig.root / "tool"
    write(origin / "__init__.py", "def setup(pi): ...  # one")
    for step in (["init"], ["add", "."], ["commit", "-m", "one"]):
        git(origin, *step)
    commit = git(origin, "rev-parse", "--short", "HEAD")
    write(origin / "__init__.py", "def setup(pi): ...  # two")
    git(origin, "commit", "-am", "two")
    succeed(rig, "install", f"git:{origin.as_uri()}@{commit}", "--yes")
    assert (rig.agent / "sandbox/installed/tool/tool/__init__.py").read_text().endswith("one")


@pytest.mark.parametrize(
    ("text", "saved"),
    [
        ("git:a.test/team/kit@v1", "https://a.test/team/kit#v1"),
        ("git:git@a.test:team/kit@feature/x", "git@a.test:team/kit#feature/x"),
        ("ssh://git@a.test/team/kit.git", "ssh://git@a.test/team/kit.git"),
        ("https://a.test/team/kit#v@2", "https://a.test/team/kit#v@2"),
    ],
)
def test_every_spelling_of_a_repository_is_one_package(text, saved):
    assert sources.normalize(text) == saved
    assert sources.identity(text) == sources.identity(saved) == "git:a.test/team/kit"


@pytest.mark.parametrize("spec", ["", "-g", "a@file:../b", "a@user/repo", "a@npm:b", "user/repo", "a.tgz", "a@b.tgz"])
def test_an_npm_source_is_a_name_in_the_registry(spec):
    with pytest.raises(UserError, match="not an npm package"):
        sources.normalize(f"npm:{spec}")


def test_a_git_source_needs_a_path():
    with pytest.raises(UserError, match="not a git source"):
        sources.normalize("git:kit")


def test_what_0_1_saved_for_each_entry_becomes_the_packages(world):
    agent, state = world.places.agent_dir, world.places.state
    kit = agent / "npm/node_modules/kit"
    world.write(kit / "package.json", json.dumps({"pi": {"extensions": ["*.ts"]}}))
    for name in "abcde":
        world.write(kit / f"{name}.ts", "")
    world.write(agent / "settings.json", '{"packages": ["npm:kit@1.0.0"]}')
    digest = Snapshot(str(kit), Budget()).digest
    answers = {"a": (True, ["tools"]), "b": (True, ["steer"]), "c": (False, []), "d": (True, ["rewrite"])}
    old = {
        f"{kit}/{name}.ts": {"digest": digest, "load": load, "asked": [], "granted": granted}
        for name, (load, granted) in answers.items()
    }
    saved = {"version": 1, "projects": {}, "extensions": old, "disabled": [f"{kit}/d.ts"], "installed": {}}
    world.write(state / "grants.json", json.dumps(saved))
    for name in "ab":
        folder = state / "data/installed" / hashlib.sha256(f"npm:kit\0{kit}/{name}.ts".encode()).hexdigest()[:16]
        world.write(folder / f"only-{name}", name)
        world.write(folder / "both", name)
    for _ in range(2):
        (plan,) = world.admit().values()
        assert [entry.name for entry in plan.entries] == ["a.ts", "b.ts"] and not world.said
        assert list(plan.permissions) == ["tools", "steer"]
        kept = {str(path.relative_to(plan.data_dir)): path.read_text() for path in plan.data_dir.rglob("[ob]*")}
        assert kept == {"only-a": "a", "only-b": "b", "both": "a", "kit.b/both": "b"}
    assert "model" in world.admit(grants=["kit.a=model"])["kit"].permissions


def test_one_entry_of_a_package_can_be_turned_off(rig):
    write(rig.agent / "extensions/kit/package.json", json.dumps({"pi": {"extensions": ["a.ts", "b.ts"]}}))
    for name in "ab":
        write(rig.agent / f"extensions/kit/{name}.ts", "")
    succeed(rig, "extensions", "disable", "kit.b")
    assert "disabled: kit.b" in succeed(rig, "extensions")
    succeed(rig, "extensions", "enable", "kit")
    assert "disabled" not in succeed(rig, "extensions")


def test_a_remembered_hash_does_not_hide_an_edit(world, monkeypatch):
    monkeypatch.setattr(hashes, "_FEWEST", 1)
    monkeypatch.setattr(hashes, "_SETTLED_NS", 0)
    world.write("project/.pi/extensions/kit/package.json", "{}")
    helper = world.write("project/.pi/extensions/kit/helper.ts", "one")
    world.project("kit/index.ts")
    assert list(world.admit(["Yes"])) == list(world.admit()) == ["kit"] and any(world.places.state.glob("hashes/*"))
    shutil.copy2(helper, world.root / "times")
    helper.write_text("two")
    shutil.copystat(world.root / "times", helper)
    assert world.admit() == {} and "has changed" in world.said


@pytest.mark.parametrize("grant", ["read:~/.ssh", "write:~", "write:.git/hooks", "read:/proc", "env:SCRIPTED_KEY"])
def test_grant_refuses_what_would_stop_the_extension_from_loading(rig, grant):
    rig.extension("x.py", "def setup(pi): ...")
    code, _, err = rig.cli("grant", "x", "read:src", grant)
    assert code == 1 and "cannot be granted" in err and not (rig.agent / "sandbox/grants.json").exists()
