import hashlib
import json
import os

import pytest

from pi_core.errors import UserError
from pi_sandbox.packages.snapshot import MAX_BYTES, Budget, Snapshot
from pi_sandbox.trust.permissions import AGENT_ROWS


def test_load_order_and_shapes(world):
    for name in ("b.py", "a/__init__.py", "c.ts", "d/index.js", "c.d.ts", ".hidden.py", "notes.md", "lib/util.py"):
        world.user(name)
    world.project("z.py")
    plans = world.admit(approve=True, extensions=[str(world.write("y.py"))])
    assert [(name, plan.origin) for name, plan in plans.items()] == [
        ("z", "project"),
        ("y", "cli"),
        *((name, "user") for name in "abcd"),
    ]
    assert [plans[name].language for name in "bc"] == ["python", "typescript"]
    assert plans["a"].entry == plans["a"].path / "__init__.py"
    assert tuple(plans["b"].permissions) == AGENT_ROWS
    assert len({plan.data_dir for plan in plans.values()}) == len(plans)


def test_an_extensions_own_tests_are_not_extensions(world):
    for name in ("a.py", "test_a.py", "conftest.py", "b.ts", "b.test.ts", "tests/__init__.py", "test_runner.py"):
        world.user(name)
    assert list(world.admit()) == ["a", "b", "test_runner"]


def test_no_extensions_keeps_only_those_named(world):
    world.project("p.py")
    world.user("a.py")
    named = [str(world.user("b.py")), str(world.write("c.py"))]
    assert list(world.admit(approve=True, no_extensions=True, extensions=named)) == ["c", "b"]


def test_a_bad_own_extension_stops_start_up_and_any_other_is_left_out(world):
    world.project("bad.py", "nonsense")
    world.project("good.py")
    assert list(world.admit(approve=True)) == ["good"]
    assert "bad.py:3: 'nonsense' is not a permission" in world.said
    with pytest.raises(UserError, match="no such file"):
        world.admit(extensions=["missing.py"])
    world.user("guard.py", "nonsense")
    with pytest.raises(UserError, match=r"(?s)guard.py:3.*extensions disable guard"):
        world.admit()


@pytest.mark.parametrize("name", ["guard-io", "Guard_IO", "guard-l0", "guard-ió", "guardio"])
def test_a_project_cannot_take_or_imitate_a_name(world, name):
    world.user("guard-io.py")
    world.project(f"{name}.py")
    impostor, guard = world.admit(approve=True, grants=["guard-io=env:TOKEN"]).values()
    assert impostor.name.startswith("project-") and not impostor.permissions
    assert guard.name == "guard-io" and "env:TOKEN" in guard.permissions
    assert impostor.data_dir.is_relative_to(world.places.project_state)


def test_names_are_plain_and_never_the_hosts(world):
    for name in ("pi-sandbox.py", "gu\u0430rd.py", "a\x1b[2J\n b.py", "a.py", "a.ts", os.fsdecode(b"\xff.py")):
        world.project(name)
    names = list(world.admit(approve=True))
    assert sorted(names) == ["_", "a", "a_b", "gu_rd", "project-a", "project-pi-sandbox"]


def test_the_hashed_bytes_are_the_ones_that_run(world):
    source = world.project("tool/__init__.py")
    world.write(source.parent / "__pycache__/__init__.cpython-311.pyc", "smuggled")
    world.write(source.parent / "helper.pyc", "smuggled")
    world.write(source.parent / "data/words.txt", "one")
    (source.parent / "alias").symlink_to("../tool/data/words.txt")
    plan = world.admit(approve=True)["tool"]
    world.write(source.parent / "data/words.txt", "two")
    assert plan.code.is_relative_to(world.places.code)
    assert sorted(path.name for path in plan.code.rglob("*")) == ["__init__.py", "alias", "data", "words.txt"]
    assert (plan.code / "alias").read_text() == "one"
    assert Snapshot(str(plan.code), Budget()).digest == plan.digest != world.admit(approve=True)["tool"].digest


def test_a_file_that_changes_after_hashing_is_not_copied(world):
    path = world.write("x.py", "a = 1")
    snapshot = Snapshot(str(path), Budget())
    assert snapshot.digest == hashlib.sha256(b"a = 1").hexdigest()
    path.write_text("a = 2")
    with pytest.raises(UserError, match="changed while"):
        snapshot.private_copy(world.places.code)
    assert not list(world.places.code.iterdir())


def sparse(path):
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (lambda folder: (folder / "key").symlink_to("../../../.env"), "leads out"),
        (lambda folder: (folder / "loop").symlink_to("loop"), "leads out"),
        (lambda folder: os.mkfifo(folder / "pipe"), "not a regular file"),
        (lambda folder: os.mkfifo(folder.parent / "pipe.py"), "not a regular file"),
        (lambda folder: sparse(folder / "huge"), "past the limit"),
        (lambda folder: (folder / ("d/" * 50)).mkdir(parents=True), "deep"),
        (lambda folder: (folder.parent / "env.py").symlink_to("../../.env"), "by a link"),
        (lambda folder: (folder.parent / "root").symlink_to("../.."), "by a link"),
    ],
)
def test_links_pipes_and_huge_trees_smuggle_nothing(world, plant, message):
    world.write("project/.env", "decoy")
    world.write("project/__init__.py")
    world.project("fine.py")
    plant(world.project("x/__init__.py").parent)
    assert "fine" in world.admit(approve=True)
    assert message in world.said
    assert all(path.read_text() != "decoy" for path in world.places.code.rglob("*") if path.is_file())


def test_a_linked_pi_installedis_not_followed(world):
    world.write("elsewhere/extensions/x.py")
    (world.places.project / ".pi").symlink_to(world.root / "elsewhere")
    assert world.admit(approve=True) == {}
    assert "by a link" in world.said


def test_too_many_extensions(world):
    world.policy("[limits]\nextensions = 2")
    world.user("mine.py")
    world.project("a.py")
    world.project("b.py")
    assert list(world.admit(approve=True)) == ["a", "mine"]
    world.project("c.py")
    assert list(world.admit(approve=True)) == ["mine"]
    assert "more than 2 extensions" in world.said


def test_an_own_installedruns_in_place_and_its_node_modules_are_not_hashed(world):
    folder = world.user("big/index.ts").parent
    before = world.admit()["big"]
    world.write(folder / "node_modules/a/index.js")
    assert world.admit()["big"].digest == before.digest and before.code == folder


def test_a_package_lists_its_entries_and_none_may_lead_out(world):
    for name in ("src/a.ts", "src/b.ts", "src/old.ts", "src/lib/helper.ts", "more/c/index.ts"):
        world.project(f"kit/{name}")
    listed = {"extensions": ["./src/*.ts", "!src/old.ts", "more"], "permissions": ["tools"]}
    world.write("project/.pi/extensions/kit/package.json", json.dumps({"pi": listed}))
    assert world.held(["Yes, as"]) == {"kit": ["tools"]}
    assert [entry.name for entry in world.admit()["kit"].entries] == ["a.ts", "b.ts", "index.ts"]
    world.write("project/.pi/extensions/kit/package.json", '{"pi": {"extensions": ["../../../x.ts"]}}')
    assert world.admit() == {}
    assert "package.json:1: '../../../x.ts' leads out" in world.said


def test_what_pi_has_installed_needs_consent_and_brings_its_dependencies(world):
    agent = world.places.agent_dir
    modules = agent / "npm/node_modules"
    world.write(modules / "@a/kit/package.json", '{"dependencies": {"left": "1", "../../../secret": "1"}}')
    for name in ("one.ts", "two.ts"):
        world.write(modules / "@a/kit/extensions" / name)
    world.write(modules / "left/package.json", '{"dependencies": {"right": "1"}}')
    world.write(modules / "right/package.json", '{"dependencies": {"left": "1"}}')
    world.write(modules / "unrelated/package.json", "{}")
    world.write(agent / "git/example.test/team/repo/index.ts")
    world.write(agent / "mine/listed.py")
    world.user("off.ts")
    packages = [{"source": "npm:@a/kit@1.0.0", "extensions": ["!two.ts"]}, "git:example.test/team/repo@v1", "npm:gone"]
    settings = {"packages": packages, "extensions": ["mine", "-extensions/off.ts", "-builtin:mcp"]}
    world.write(agent / "settings.json", json.dumps(settings))
    assert list(world.admit()) == ["listed"]
    assert "pi-sandbox install npm:gone" in world.said and "pi-sandbox grant repo" in world.said
    plans = world.admit(["Yes"])
    assert list(plans) == ["kit", "repo", "listed"]
    assert sorted(os.listdir(plans["kit"].code / "node_modules")) == ["left", "right"]
    world.write(modules / "right/index.js", "changed")
    assert list(world.admit()) == ["repo", "listed"]
