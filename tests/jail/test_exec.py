"""`pi.exec` through the real command."""

import os
import shutil
import subprocess
import tempfile

import psutil
import pytest

from jail.attempts import attempt, eventually, install, is_gone, set_limits
from rig import write

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def running(program, *arguments, **options):
    return f"r = await pi.exec({program!r}, {list(arguments)!r}, **{options!r}); result = [r.code, r.stdout, r.stderr]"


def shell(script, **options):
    return running("sh", "-c", script, **options)


def git(rig, *arguments, cwd=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=cwd or rig.project, env=rig.env, check=True, capture_output=True)


def repository(rig, folder):
    write(folder / "sub/a.txt", "one\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(rig, *arguments, cwd=folder)


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_run_is_refused_then_granted(rig):
    acts = {"sh": shell("cat; echo é >&2; exit 3", stdin="in" * 100_000), "cat": running("cat")}
    assert "run:sh" in attempt(rig, {"sh": shell("true")})["sh"]
    results = attempt(rig, acts, permissions=["run:sh"])
    assert results["sh"] == [3, "in" * 100_000, "é\n"]
    assert "run:cat" in results["cat"]


@pytest.mark.parametrize("abi", ["1", ""])
def test_a_program_has_no_more_than_its_extension(rig, abi):
    rig.env["PI_SANDBOX_LANDLOCK_ABI"] = abi
    write(rig.project / "src/a", "granted")
    write(rig.root / "decoy", "decoy")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        scripts = {
            "granted": 'cat src/a | tr a-z A-Z > "$TMPDIR/a" && cp "$TMPDIR/a" "$TMPDIR/b" 2>/dev/null',
            "read": "cat ../decoy",
            "write": "echo x >> src/a",
            "chmod": "chmod 777 ../decoy",
            "network": f"exec 3<>/dev/tcp/127.0.0.1/{rig.model.server_address[1]}",
            "signal": f"kill -0 {bystander.pid}",
            "other processes": f"cat /proc/{bystander.pid}/cmdline",
        }
        acts = {name: running("bash", "-c", text) for name, text in scripts.items()} | {"env": running("env")}
        permissions = ["run:bash", "run:env", "read:src"]
        results = attempt(rig, acts, permissions=permissions)
        assert [name for name in scripts if results[name][0] == 0] == ["granted"]
        assert "SCRIPTED_KEY" not in results["env"][1]
        assert all(code == 0 for code, *_ in attempt(rig, acts, "--unconfined", permissions=permissions).values())


def test_a_link_beside_a_program_in_a_temp_folder_opens_nothing(rig, tmp_path):
    write(rig.home / "private/a", "decoy")
    write(tmp_path / "libexec/a", "its own ")
    script(program := tmp_path / "bin/show", f"cat {tmp_path}/libexec/a {tmp_path}/lib/a")
    (tmp_path / "lib").symlink_to(rig.home / "private")
    assert attempt(rig, {"show": running(str(program))}, permissions=[f"run:{program}"])["show"][:2] == [1, "its own "]


def test_a_program_has_the_network_by_its_extensions_grants(rig):
    port = rig.model.server_address[1]
    acts = {
        "connect": running("bash", "-c", f"exec 3<>/dev/tcp/localhost/{port}"),
        "proxy": running("bash", "-c", f"curl -sSp --noproxy '' localhost:{port} -o /dev/null -w %{{http_connect}}"),
    }
    refused = attempt(rig, acts, permissions=["run:bash"])
    assert (refused["connect"][0], refused["proxy"][1]) == (1, "403")
    granted = attempt(rig, acts, permissions=["run:bash", f"net:localhost:{port}"])
    assert (granted["connect"][0], granted["proxy"][1]) == (0, "200")


def test_a_program_installs_and_runs_another_in_its_home(rig):
    install = "cd; printf '#!/bin/sh\\necho ran' > tool; chmod +x tool; ln -s tool link; ./link"
    acts = {"install": shell(install), "itself": running("cat", "/proc/self/cmdline")}
    results = attempt(rig, acts, permissions=["run:sh", "run:cat"])
    assert results["install"] == [0, "ran\n", ""]
    assert results["itself"][1].endswith("/proc/self/cmdline\0")


def test_a_script_installed_as_npm_is_gets_its_package_and_its_interpreter(rig):
    prefix = rig.home / "versions/20"
    script(prefix / "bin/engine", 'exec sh "$@"')
    write(package := prefix / "lib/node_modules/tool/version", "7")
    write(decoy := rig.home / "versions/decoy", "decoy")
    write(real := package.parent / "bin/cli", f"#!/usr/bin/env engine\ncat {package} {decoy}\n")
    real.chmod(0o755)
    (prefix / "bin/tool").symlink_to(real)
    rig.env["PATH"] = f"{prefix}/bin:{rig.env['PATH']}"
    assert attempt(rig, {"tool": running("tool")}, permissions=["run:tool"])["tool"][:2] == [1, "7"]


@pytest.mark.parametrize("holds", ["the project", "another repository"])
def test_a_virtualenv_made_in_a_folder_of_documents_opens_only_its_code(rig, holds):
    prefix = rig.home / "work"
    if holds == "the project":
        rig.project = prefix / "app"
    write(decoy := prefix / "app/decoy", "decoy")
    write(prefix / (".git/HEAD" if holds == "another repository" else "README"), "")
    write(prefix / "pyvenv.cfg", "1")
    write(prefix / "lib/code", "2")
    script(tool := prefix / "bin/tool", f"cat {prefix}/pyvenv.cfg {prefix}/lib/code {decoy}")
    for more, shown in ([], "12"), ([f"read:{decoy}"], "12decoy"):
        assert attempt(rig, {"tool": running(str(tool))}, permissions=[f"run:{tool}", *more])["tool"][1] == shown


def test_a_link_that_a_jail_can_make_opens_no_folder_beside_the_program_it_leads_to(rig):
    write(decoy := rig.home / "private/lib/decoy", "decoy")
    (rig.home / "private/bin").mkdir()
    real = shutil.copy(shutil.which("cat"), rig.home / "private/bin/cat")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as shared:
        os.symlink(real, link := f"{shared}/cat")
        for program, is_read in (link, False), (str(real), True):
            result = attempt(rig, {"cat": running(program, str(decoy))}, permissions=[f"run:{program}"])["cat"]
            assert (result[1] == "decoy") == is_read


@needs_git
def test_git_status_and_diff_work_with_no_outside_settings(rig):
    repository(rig, rig.project)
    write(rig.project / "sub/a.txt", "two\n")
    write(rig.home / ".gitconfig", "[user]\nname = decoy\n")
    acts = {
        "status": running("git", "status", "--porcelain"),
        "in a folder": running("git", "status", "--short", cwd="sub"),
        "diff": running("git", "diff"),
        "settings": running("git", "config", "--list", "--show-scope"),
    }
    assert attempt(rig, acts, permissions=["run:git"])["status"][0] != 0
    results = attempt(rig, acts, permissions=["run:git", "read:."])
    assert (results["status"], results["in a folder"]) == ([0, " M sub/a.txt\n", ""], [0, " M a.txt\n", ""])
    assert "-one\n+two\n" in results["diff"][1]
    assert {line.split()[0] for line in results["settings"][1].splitlines()} == {"local"}


@needs_git
def test_a_program_named_by_the_repository_stays_in_the_jail(rig):
    repository(rig, rig.project)
    git(rig, "config", "core.fsmonitor", f"echo ran >&2; touch {rig.root}/escaped; false")
    results = attempt(rig, {"status": running("git", "status")}, permissions=["run:git", "read:."])
    assert "ran" in results["status"][2]
    assert not (rig.root / "escaped").exists()


@needs_git
def test_git_works_in_a_linked_worktree_but_not_one_that_only_claims_to_be(rig):
    repository(rig, rig.root / "main")
    git(rig, "worktree", "add", str(rig.project), cwd=rig.root / "main")
    write(rig.project / "sub/a.txt", "two\n")
    acts, permissions = {"status": running("git", "status", "--porcelain")}, ["run:git", "read:."]
    assert attempt(rig, acts, permissions=permissions)["status"] == [0, " M sub/a.txt\n", ""]
    write(rig.root / "impostor/.git", (rig.project / ".git").read_text())
    rig.project = rig.root / "impostor"
    assert attempt(rig, acts, permissions=permissions)["status"][0] != 0


def test_a_project_cannot_pose_as_its_own_worktree_record(rig):
    rig.project = rig.root / "worktrees/project"
    write(rig.project / ".git", "gitdir: .\n")
    write(rig.project / "gitdir", ".git\n")
    write(rig.project / "commondir", "../..\n")
    write(rig.root / "HEAD", "")
    write(rig.root / "decoy", "decoy")
    results = attempt(rig, {"cat": running("cat", "../../decoy")}, permissions=["run:cat", "read:."])
    assert results["cat"][:2] == [1, ""]


@needs_git
def test_git_in_a_subfolder_needs_a_grant_on_the_repository(rig):
    repository(rig, rig.project)
    write(rig.project / "sub/a.txt", "two\n")
    rig.project /= "sub"
    acts = {"status": running("git", "status", "--porcelain")}
    assert attempt(rig, acts, permissions=["run:git", "read:."])["status"][0] != 0
    assert attempt(rig, acts, permissions=["run:git", "read:.."])["status"] == [0, " M sub/a.txt\n", ""]


def test_a_name_is_never_looked_up_in_the_project(rig):
    script(rig.project / "bin/echo", "printf planted")
    (rig.root / "alias").symlink_to(rig.project / "bin")
    (rig.project / "link").symlink_to(shutil.which("true"))
    rig.env["PATH"] = f"{rig.project}/bin:bin::{rig.root}/alias:{rig.env['PATH']}"
    acts = {name: running(name, "real") for name in ("echo", "./bin/echo", "./link", "absent")}
    grants = [f"run:{name}" for name in acts]
    assert "read:bin/echo" in attempt(rig, acts, permissions=grants)["./bin/echo"]
    results = attempt(rig, acts, permissions=[*grants, "read:."])
    assert (results["echo"][1], results["./bin/echo"][1]) == ("real\n", "planted")
    assert "leads out of the project" in results["./link"]
    assert "not on PATH" in results["absent"]


def test_bad_requests_are_named(rig):
    acts = {"nul": running("sh", "a\0b"), "folder": running("sh", cwd="absent"), "long": running("sh", "x" * 200_000)}
    results = attempt(rig, acts, permissions=["run:sh"])
    assert "NUL" in results["nul"]
    assert "no such folder" in results["folder"]
    assert "Argument list too long" in results["long"][2]


def test_output_processes_and_time_are_bounded(rig):
    set_limits(rig, threads=12)
    acts = {
        "output": shell("head -c 20000000 /dev/urandom"),
        "processes": shell("for i in $(seq 20); do (setsid sleep 20 &); done; sleep 20"),
        "time": "r = await pi.exec('sleep', ['20'], timeout=0.2); result = [r.code, r.killed]",
    }
    results = attempt(rig, acts, permissions=["run:sh", "run:sleep"])
    assert "printed more than 16 MB" in results["output"]
    assert "more than 12 processes" in results["processes"]
    assert results["time"] == [137, True]


def test_a_programs_files_count_against_the_disk_limit(rig):
    set_limits(rig, data_mb=2)
    store = "cd $TMPDIR; for n in 1 2 3; do exec 3>$n; rm $n; head -c 1000000 /dev/urandom >&3; sleep 20 & done"
    assert "stored more than 2 MB" in attempt(rig, {"act": shell(f"{store}; wait")}, permissions=["run:sh"])["act"]


def test_memory_is_bounded_across_processes(rig):
    set_limits(rig, memory_mb=100)
    hold = "(head -c 40000000 /dev/urandom; sleep 20) | tail -c 40000000 >/dev/null"
    results = attempt(rig, {"sum": shell(f"for i in 1 2 3; do {hold} & done; wait")}, permissions=["run:sh"])
    assert "more than 100 MB of memory" in results["sum"]


@pytest.mark.parametrize("ending", ["exit", "cancel", "host killed"])
def test_every_descendant_ends(rig, ending):
    tail = "" if ending == "exit" else "; wait"
    act = f"""
        task = asyncio.ensure_future(pi.exec('sh', ['-c', f'(setsid sleep 60 & echo $! > {{own}}/pid{tail}) & wait']))
        while not (own / 'seen').exists():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.sleep(60)
    """
    install(rig, {"act": act}, ["run:sh"])
    host = rig.start("--print", "/try")
    pid_file = eventually(lambda: next((path for path in rig.agent.rglob("pid") if path.read_text()), None))
    pid = int(pid_file.read_text())
    if ending != "exit":
        assert psutil.pid_exists(pid)
    if ending == "cancel":
        pid_file.with_name("seen").touch()
    if ending == "host killed":
        host.kill()
    eventually(lambda: is_gone(pid))
    assert ending == "host killed" or host.poll() is None
