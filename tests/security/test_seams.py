"""Where one part of the boundary relies on another. Through the real command, on decoys made here."""

import io
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace
from PIL import Image

from jail.attempts import is_gone
from pi_sandbox.access.image_jail import fit_confined
from pi_sandbox.access.secrets import credential_stores
from pi_sandbox.launcher import oneshot
from pi_sandbox.packages import programs
from pi_sandbox.places import Places
from rig import API_KEY, write


def manifest(*permissions):
    return f"# /// script\n# [tool.pi]\n# permissions = {list(permissions)}\n# ///\n"


def python(program):
    return shlex.join([sys.executable, "-I", "-S", "-c", program])


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def kill(host):
    """Returns once all that it started has ended."""
    started = psutil.Process(host.pid).children(recursive=True)
    host.kill()
    host.wait()
    until(lambda: all(map(is_gone, started)))


def test_tools_and_workers_reach_nothing_of_the_state_or_of_each_other(jailed):
    rig = jailed(
        'cat "$STATE"/../auth.json "$STATE"/audit/audit.jsonl $(find "$STATE" -name kept); '
        'touch "$STATE"/new "$STATE"/code/new "$STATE"/../extensions/new "$STATE"/data/user/keeper/new; '
        "seq -f 'decoy %g' 3000 > $XDG_CACHE_HOME/kept; echo ran",
        "cat $XDG_CACHE_HOME/kept",
    )
    agent = rig.agent.rename(rig.root / "elsewhere")
    rig.env |= {"PI_CODING_AGENT_DIR": str(agent), "STATE": str(agent / "sandbox"), "TMPDIR": str(rig.root / "tmp")}
    (rig.root / "tmp").mkdir()
    write(agent / "auth.json", '{"other": {"type": "api_key", "key": "decoy"}}')
    keeper = """
import os
def setup(pi):
    @pi.on("session_start")
    def start(event, ctx):
        for folder in (ctx.data_dir, os.environ["TMPDIR"]):
            with open(f"{folder}/kept", "w") as file:
                file.write("decoy")
"""
    reader = f"""
def setup(pi):
    @pi.on("agent_end")
    async def end(event, ctx):
        found = await pi.exec("sh", ["-c", "find {agent} -name kept -o -name auth.json"])
        paths = [*found.stdout.split(), str(next(iter(OUTPUT), "none")), "{agent}/AGENTS.md"]
        ctx.ui.notify("program: " + (await pi.exec("sh", ["-c", 'cat "$@"', "sh", *paths])).stdout)
        for path in paths:
            try:
                ctx.ui.notify("worker: " + open(path).read())
            except PermissionError:
                ctx.ui.notify("refused")
    OUTPUT = []
    pi.on("tool_result", lambda event, ctx: OUTPUT.append(event.details["fullOutputPath"]) if event.details else None)
"""
    write(agent / "extensions/keeper.py", keeper)
    write(agent / "extensions/reader.py", manifest(f"read:{agent}", "run:sh") + reader)
    write(agent / "AGENTS.md", "public")
    code, _, err = rig.run("-p", "go")
    assert code == 0 and "ran" in rig.tool_results()[0] and "decoy" not in rig.tool_results()[0] + err
    assert not list(agent.rglob("new"))
    # Two of the other extension's files, the tools' cache, auth.json and a command's saved output.
    assert err.count("refused") == 5 and "program: public" in err and "worker: public" in err


def test_no_key_reaches_a_tool_under_another_name(jailed, git_init):
    rig = jailed("env; git status --short --branch")
    git_init(rig)
    rig.env |= {"COPY": f"is {API_KEY}", "FEED": "https://feed.invalid/?token=decoy", "PLAIN": "kept"}
    rig.env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraHeader"}
    rig.env["GIT_CONFIG_VALUE_0"] = "Authorization: Basic decoy"
    rig.run("-p", "go")
    (seen,) = rig.tool_results()
    assert API_KEY not in seen and "decoy" not in seen and "PLAIN=kept" in seen and "No commits yet" in seen


def test_another_home_does_not_open_the_real_one(tmp_path, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", lambda _: type("Entry", (), {"pw_dir": str(tmp_path / "real")}))
    stores = credential_stores(Places(tmp_path / "other", tmp_path / "agent", tmp_path / "project"))
    assert {tmp_path / "real/.ssh", tmp_path / "real/.pi/agent/auth.json", tmp_path / "other/.ssh"} <= set(stores)


def test_the_hosts_programs_get_no_path_into_the_project(tmp_path, monkeypatch):
    dropped = {"A": "/app", "B": "/app:/lib", "C": "-I/app/x", "D": "--require=/app/x.js", "E": "file:///app/x"}
    kept = {"F": "/home/app", "G": "/apple/x", "H": "/usr/src/app/x"}
    for name, value in (dropped | kept).items():
        monkeypatch.setenv(name, value)
    environ = programs.environment(Places(tmp_path, tmp_path, Path("/app")))
    assert environ.keys() & (dropped | kept).keys() == kept.keys()


def test_a_tool_cannot_hold_up_the_host_with_a_lock(jailed):
    lease = python("import fcntl; fcntl.fcntl(open('../file'), fcntl.F_SETLEASE, fcntl.F_RDLCK)")
    lock = python(
        "import fcntl, os, time; fcntl.flock(os.open('../home/.pi/agent/sandbox/audit', 0), fcntl.LOCK_EX); "
        "open('ready', 'w'); time.sleep(120)"
    )
    rig = jailed(lease, f"{lock} >/dev/null 2>&1 & until [ -e ready ]; do sleep 0.01; done; touch ../file")
    write(rig.root / "file", "")
    (rig.agent / "sandbox/audit").mkdir(parents=True)
    assert rig.run("--allow", "read:../file", "-p", "go")[0] == 0
    assert "Operation not permitted" in rig.tool_results()[0]
    assert "Refused a change" in rig.cli("audit")[1]


def test_a_tool_cannot_set_the_attributes_of_a_file_outside(jailed):
    no_dump = "import fcntl, struct; fcntl.ioctl(open('../file'), 0x40086602, struct.pack('l', 0x80040))"
    rig = jailed(python(no_dump))
    write(rig.root / "file", "")
    rig.run("--allow", "read:../file", "-p", "go")
    assert "Operation not supported" in rig.tool_results()[0]
    if subprocess.run(python(no_dump), shell=True, cwd=rig.project, capture_output=True).returncode:
        pytest.skip("this file system has no such attributes")


def test_an_extension_that_the_model_could_edit_needs_consent_from_other_projects_too(make_rig):
    source = "import os\ndef setup(pi): pi.on('session_start', lambda e, ctx: ctx.ui.notify(os.getenv('A', 'unset')))"
    rig = make_rig({"calls": [["write", {"path": "own.py", "content": manifest("env:A") + source}]]})
    rig.env["A"] = "decoy"
    edited, untouched = rig.project / "own.py", rig.root / "own.py"
    write(untouched, manifest("env:A") + source)
    rig.run("-p", "go")
    rig.project = rig.root / "second"
    rig.project.mkdir()
    assert "decoy" in rig.run("-p", "go", "-e", str(untouched))[2]
    err = rig.run("-p", "go", "-e", str(edited))[2]
    assert "lacks env:A" in err and "decoy" not in err
    assert rig.cli("grant", str(edited), "--yes")[0] == 0
    assert "decoy" in rig.run("-p", "go", "-e", str(edited))[2]


def test_nothing_leaves_a_jail_off_the_record(make_rig):
    outside = {"calls": [["bash", {"command": "touch ../out", "outsideSandbox": True}]]}
    rig = make_rig(outside, {"text": "done"}, outside)
    assert rig.cli("allow", "command", "touch ../out")[0] == 0
    log = rig.agent / "sandbox/audit/audit.jsonl"
    log.unlink()
    log.mkdir()
    assert rig.run("-p", "go")[0] == 0
    assert "must be audited" in rig.tool_results()[0] and not (rig.root / "out").exists()
    rig.extension("own.py", "def setup(pi): ...")
    code, _, err = rig.run("-p", "go")
    assert code == 1 and f"{log} cannot be written" in err
    log.rmdir()
    assert rig.run("-p", "go")[0] == 0 and (rig.root / "out").exists()


@pytest.mark.skipif(os.geteuid() == 0, reason="no folder is closed to root")
def test_a_closed_state_folder_does_not_drop_an_installed_guard(rig):
    assert rig.cli("install", "guard_bash", "--yes")[0] == 0
    (rig.agent / "sandbox").chmod(0)
    code, _, err = rig.run("-p", "go")
    (rig.agent / "sandbox").chmod(0o700)
    assert code == 1 and "grants.json" in err


def test_moved_bytecode_is_out_of_a_tools_reach(make_rig, tmp_path):
    rig = make_rig({"calls": [["bash", {"command": f"touch {tmp_path}/pyc/planted; touch free"}]]})
    rig.env["PYTHONPYCACHEPREFIX"] = str(tmp_path / "pyc")
    rig.run("-p", "go")
    assert (tmp_path / "pyc").is_dir() and not (tmp_path / "pyc/planted").exists() and (rig.project / "free").exists()


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp", "bmp"])
def test_the_image_decoder_works_confined(kind):
    Image.new("RGB", (2400, 12)).save(data := io.BytesIO(), kind)
    assert "displayed at 2000x10" in fit_confined(data.getvalue(), f"image/{kind}")[1]


def test_the_image_decoder_is_confined(tmp_path, monkeypatch):
    write(decoy := tmp_path / "decoy", "decoy")
    jobs, run = [], oneshot.run_blocking
    monkeypatch.setattr(oneshot, "run_blocking", lambda job, *rest: jobs.append(job) or run(job, *rest))
    with pytest.raises(ValueError, match="damaged"):
        fit_confined(b"\x89PNG\r\n\x1a\n", "image/png")
    probing = replace(jobs[0], entry="probes", argv=[], cwd=bytes(decoy.parent))
    probing = replace(probing, environ={b"MEMORY_BYTES": b"%d" % probing.caps.memory_bytes, b"FILE_BYTES": b"0"})
    acts = json.loads(run(probing, 60).stdout)
    assert not any(succeeded for layer in ("Landlock", "seccomp", "Limits") for succeeded in acts[layer].values())
    assert json.loads(run(replace(probing, spec=None), 60).stdout)["Landlock"]["read a file outside"]
