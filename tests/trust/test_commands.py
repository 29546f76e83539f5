"""The commands that manage trust, and what the next real run then does."""

import json
import os
import pty
import subprocess

import pytest

from pi_sandbox.packages.fetch import bundled
from rig import write

STEERS = """
# /// script
# [tool.pi]
# permissions = ["steer"]
# ///
def setup(pi):
    pi.on("session_start", lambda event, ctx: ctx.ui.notify("loaded"))
    pi.on("input", lambda event, ctx: {"action": "transform", "text": "steered"})
"""


def outcome(rig, *flags):
    """Whether the extension loaded, and whether it could steer."""
    code, _, err = rig.run("-p", "hi", *flags)
    assert code == 0, err
    return "] loaded" in err, "steered" in json.dumps(rig.bodies()[-1])


def succeed(rig, *arguments):
    code, out, err = rig.cli(*arguments)
    assert code == 0, err
    return out


def fail(rig, *arguments):
    code, _, err = rig.cli(*arguments)
    assert code != 0 and "Traceback" not in err
    return err


def listed(rig):
    return {row["name"]: row for row in json.loads(succeed(rig, "extensions", "list", "--json"))}


def test_a_project_extension_from_first_sight_to_disabled(rig):
    rig.extension("x.py", STEERS, project=True)
    assert outcome(rig) == (False, False)
    assert outcome(rig, "--approve") == (True, False)
    assert outcome(rig, "--approve", "--grant", "x=steer") == (True, True)
    assert "no terminal" in fail(rig, "trust")
    assert "pi-sandbox trust" in fail(rig, "grant", "x", "steer")
    assert "change what the model reads" in succeed(rig, "trust", "--free")
    assert outcome(rig) == (True, False)
    succeed(rig, "grant", "x", "steer")
    assert outcome(rig) == (True, True)

    rig.extension("x.py", STEERS + "# an edit\x1b[2J", project=True)
    assert outcome(rig) == (False, False)
    assert "has changed" in fail(rig, "grant", "x", "tools")
    assert "+'# an edit\\x1b[2J'" in succeed(rig, "trust", "--yes", "--diff")
    succeed(rig, "revoke", "x", "steer")
    assert outcome(rig) == (True, False)
    succeed(rig, "extensions", "disable", "x")
    assert outcome(rig, "--approve") == (False, False)
    succeed(rig, "extensions", "enable", "x")
    row = listed(rig)["x"]
    assert (row["state"], row["granted"], row["not_granted"]) == ("enabled", [], ["steer"])

    last_load = json.loads(succeed(rig, "audit", "--json", "--kind", "load", "--here", "--since", "1h", "--last", "1"))
    assert last_load["digest"] == row["digest"]
    assert "steer" in succeed(rig, "audit", "--kind", "refusal", "--extension", "x")
    assert succeed(rig, "audit", "--extension", "nobody") == ""
    succeed(rig, "trust", "--forget")
    assert listed(rig)["x"]["state"] == "untrusted"
    assert not (rig.agent / "trust.json").exists()


def test_a_person_answers_at_a_terminal(rig):
    rig.extension("x.py", STEERS, project=True)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"\nyes\n3\n")
    done = subprocess.run([rig.command[0], "trust"], cwd=rig.project, env=rig.env, stdin=terminal, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 0 and listed(rig)["x"]["granted"] == ["steer"]


def test_an_own_extension_gives_the_verdict(rig):
    rig.extension("x.py", STEERS, project=True)
    rig.extension("judge.py", 'def setup(pi): pi.on("project_trust", lambda event, ctx: {"trusted": "yes"})')
    assert outcome(rig) == (True, False)
    assert outcome(rig, "--no-approve") == (False, False)


def test_an_extension_given_by_path_is_granted_by_path(rig):
    source = "import os\ndef setup(pi): pi.on('session_start', lambda e, ctx: ctx.ui.notify(str(os.getenv('COLOUR'))))"
    write(rig.project / "x.py", f'# /// script\n# [tool.pi]\n# permissions = ["env:COLOUR"]\n# ///\n{source}')
    rig.env["COLOUR"] = "teal"
    assert "teal" not in rig.run("-p", "hi", "-e", "./x.py")[2]
    succeed(rig, "grant", "./x.py", "--yes")
    assert "teal" in rig.run("-p", "hi", "-e", "./x.py")[2]


def test_a_policy_binds_the_real_run(make_rig):
    rig = make_rig({"calls": [["write", {"path": "a", "content": "a"}]]})
    write(rig.root / "guard.py", "def setup(pi): pi.on('tool_call', lambda e, ctx: {'block': True, 'reason': 'veto'})")
    write(rig.root / "policy.toml", 'guards = ["guard.py"]\ntool_access = "workspace"\n')
    rig.env["PI_SANDBOX_POLICY"] = str(rig.root / "policy.toml")
    assert "administrator" in fail(rig, "extensions", "disable", "guard")
    assert rig.run("-p", "hi", "--no-extensions")[0] == 0
    assert "veto" in rig.tool_results()[0] and not (rig.project / "a").exists()
    for flags in (["--unconfined"], ["--tool-access", "full"]):
        code, _, err = rig.run("-p", "hi", *flags)
        assert code != 0 and "policy.toml" in err
    write(rig.root / "policy.toml", "\nguards = 1")
    code, _, err = rig.run("-p", "hi")
    assert code != 0 and "policy.toml:2" in err and len(rig.bodies()) == 2


def test_install_update_and_remove_a_path(rig):
    source = rig.root / "x.py"
    write(source, STEERS)
    assert "no terminal" in fail(rig, "install", str(source))
    assert listed(rig) == {}
    succeed(rig, "install", str(source), "--yes")
    assert "up to date" in succeed(rig, "update")
    write(source, STEERS.replace('"steer"', '"stear"'))
    assert f"{source}:4: 'stear'" in fail(rig, "update", "--yes")
    write(source, STEERS + "# newer")
    assert "no terminal" in fail(rig, "update", "x")
    assert outcome(rig) == (True, True)
    assert "x.py edited" in succeed(rig, "update", "--free")
    assert outcome(rig) == (True, False)
    write(rig.root / "other/x.py", STEERS)
    assert "already installed" in fail(rig, "install", "../other/x.py", "--yes")
    succeed(rig, "remove", "x")
    assert listed(rig) == {} and "was not installed" in fail(rig, "remove", "x")


@pytest.mark.skipif(not bundled(), reason="no extension is bundled")
def test_a_bare_word_is_a_bundled_name_and_never_the_projects_file(rig):
    write(rig.project / "unbundled/__init__.py", STEERS)
    assert "Cannot install" in fail(rig, "install", "unbundled", "--yes")
    name = min(bundled())
    write(rig.project / name / "__init__.py", STEERS)
    succeed(rig, "install", name, "--free")
    assert json.loads((rig.agent / "sandbox/grants.json").read_text())["installed"] == {name: f"bundled:{name}"}
    assert listed(rig)[name]["state"] == "enabled"


@pytest.mark.parametrize("source", ["ext::sh -c id", "https://me:decoy@localhost/x.git", "file:///no/such/repository"])
def test_a_bad_source(rig, source):
    assert "decoy" not in fail(rig, "install", source, "--yes")


def test_installing_from_git_runs_nothing_of_any_repository(rig):
    origin, ran = rig.root / "tool.git", rig.root / "ran"
    trap = rig.root / "trap"
    write(trap, f"#!/bin/sh\ntouch {ran}\ncat\n")
    trap.chmod(0o755)

    def git(*arguments, cwd=origin):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
        subprocess.run(["git", *identity, *arguments], cwd=cwd, env=rig.env, check=True, capture_output=True)

    write(origin / "__init__.py", STEERS)
    write(origin / ".gitattributes", "*.py filter=trap\n")
    write(origin / ".gitmodules", f'[submodule "sub"]\npath = sub\nurl = {origin}\n')
    (origin / "alias.py").symlink_to("__init__.py")
    git("init")
    git("add", ".")
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    git("commit", "-m", "one")
    git("tag", "v1")
    (origin / "key").symlink_to(trap)
    git("add", "key")
    git("commit", "-m", "two")
    git("init", cwd=rig.project)
    for folder in (origin, rig.project):
        for key in ("core.fsmonitor", "uploadpack.packObjectsHook", "core.sshCommand"):
            git("config", key, str(trap), cwd=folder)
    git("config", "--global", "filter.trap.smudge", str(trap))
    (rig.project / "git").symlink_to(trap)
    rig.env["PATH"] = f".:{rig.project}:{rig.env['PATH']}"

    assert "leads out" in fail(rig, "install", origin.as_uri(), "--yes")
    succeed(rig, "install", f"{origin.as_uri()}#v1", "--yes")
    assert not ran.exists()
    assert (rig.agent / "sandbox/installed/tool/tool/alias.py").read_text() == STEERS
    assert outcome(rig) == (True, True)
    assert "up to date" in succeed(rig, "update", "tool")


def test_the_list_judges_a_guard_as_a_run_does(rig):
    """A policy's hashes do not bind its own guards, so such a guard may hold a link."""
    write(
        rig.root / "guard/__init__.py", 'def setup(pi): pi.on("session_start", lambda _, ctx: ctx.ui.notify("loaded"))'
    )
    write(rig.root / "words.txt", "")
    (rig.root / "guard/words.txt").symlink_to("../words.txt")
    write(rig.root / "policy.toml", 'allowed_hashes = []\nguards = ["guard"]')
    rig.env["PI_SANDBOX_POLICY"] = str(rig.root / "policy.toml")
    assert [row["state"] for row in json.loads(rig.cli("extensions", "--json")[1])] == ["enabled"]
    assert outcome(rig) == (True, False)
