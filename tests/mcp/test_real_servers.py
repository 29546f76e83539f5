"""The protocol's own reference servers and conformance scenarios. `install_servers.sh` says how to turn these on."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_rig import calls, configure, play, results
from rig import write

FOLDER = Path(os.environ.get("PI_SANDBOX_TEST_MCP", ""))
pytestmark = pytest.mark.skipif(not FOLDER.name, reason="opt-in: set PI_SANDBOX_TEST_MCP")
SCENARIOS = """
    initialize tools_call elicitation-sep1034-client-defaults sse-retry
    auth/metadata-default auth/metadata-var1 auth/metadata-var2 auth/metadata-var3 auth/basic-cimd
    auth/scope-from-www-authenticate auth/scope-from-scopes-supported auth/scope-omitted-when-undefined
    auth/scope-step-up auth/scope-retry-limit auth/token-endpoint-auth-basic auth/token-endpoint-auth-post
    auth/token-endpoint-auth-none auth/pre-registration auth/2025-03-26-oauth-metadata-backcompat
    auth/2025-03-26-oauth-endpoint-fallback auth/resource-mismatch auth/offline-access-scope
    auth/offline-access-not-supported
"""


def npm(name, *arguments, **keys):
    return {"command": str(FOLDER / f"node_modules/.bin/mcp-server-{name}"), "args": arguments, **keys}


def pypi(name, *arguments, **keys):
    return {"command": str(FOLDER / f"py/bin/mcp-server-{name}"), "args": arguments, **keys}


def test_everything(make_rig):
    long = ("trigger_long_running_operation", {"duration": 1, "steps": 2})
    read = ("read_mcp_resource", {"server": "t", "uri": "demo://resource/dynamic/text/1"})
    rig = make_rig(*calls(("get_sum", {"a": 2, "b": 3}), "get_env", long, read, "get_tiny_image"))
    rig.env["OTHER_TOKEN"] = "decoy"
    configure(rig, t=npm("everything", env={"GIVEN": "yes"}))
    (total, environment, finished, resource, _), _ = results(rig)
    assert "5" in total and "GIVEN" in environment and "decoy" not in environment
    assert "completed" in finished and "Resource 1" in resource


def test_filesystem(make_rig):
    def steps(rig):
        reads = [("read_text_file", {"path": str(path)}) for path in (rig.project / "a.txt", rig.home / ".ssh/key")]
        return calls(*reads, ("write_file", {"path": str(rig.project / "b.txt"), "content": "new"}))

    rig = make_rig()
    write(rig.project / "a.txt", "given")
    write(rig.home / ".ssh/key", "decoy")
    # The server itself would allow all of the home folder, so only the jail keeps the key from it.
    configure(rig, t=npm("filesystem", ".", str(rig.home)))
    play(rig, *steps(rig))
    (given, decoy, _), said = results(rig)
    assert given == "given" and "EACCES" in decoy and not (rig.project / "b.txt").exists()
    assert "pi-sandbox grant mcp.t write:." in said
    play(rig, *steps(rig))
    assert "EACCES" in results(rig, "--grant", "mcp.t=write:.")[0][1] and (rig.project / "b.txt").read_text() == "new"


def test_memory(make_rig):
    entity = {"name": "Ys", "entityType": "town", "observations": []}
    rig = make_rig(*calls(("create_entities", {"entities": [entity]})), {"text": "done"}, *calls("read_graph"))
    configure(rig, t=npm("memory", env={"MEMORY_FILE_PATH": str(rig.root / "graph/memory.jsonl")}))
    assert rig.cli("grant", "mcp.t", f"write:{rig.root}/graph")[0] == 0
    results(rig)
    assert "Ys" in results(rig)[0][0]
    configure(rig, t=npm("memory", "--no-grant", env={"MEMORY_FILE_PATH": str(rig.root / "graph/memory.jsonl")}))
    play(rig, *calls("read_graph"))
    assert "EACCES" in results(rig)[0][0]


@pytest.mark.parametrize("protocol", ["auto", "2026-07-28"])
def test_time(make_rig, protocol):
    rig = make_rig(
        *calls(("convert_time", {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}))
    )
    configure(rig, t=pypi("time", protocol=protocol))
    assert "T21:00" in results(rig)[0][0]


@pytest.mark.parametrize("granted", [False, True])
def test_git(make_rig, granted):
    rig = make_rig()
    folders = rig.project, rig.root / "other"
    for folder, message in zip(folders, ("given", "decoy"), strict=True):
        subprocess.run(["git", "init", "-q", folder], check=True)
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
        subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", message], cwd=folder, check=True)
    play(rig, *calls(*(("git_log", {"repo_path": str(folder)}) for folder in folders)))
    configure(rig, t=pypi("git"))
    (given, other), _ = results(rig, "--grant", "mcp.t=read:." + f",read:{folders[1]}" * granted)
    assert "given" in given and ("decoy" in other) == granted


@pytest.mark.parametrize("scenario", SCENARIOS.split())
def test_conformance(scenario, tmp_path):
    client = shlex.join([sys.executable, str(Path(__file__).with_name("conformance_client.py"))])
    command = [FOLDER / "node_modules/.bin/conformance", "client", "--command", client, "--scenario", scenario]
    done = subprocess.run([*command, "--timeout", "90000"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "0 failed, 0 warnings" in done.stdout + done.stderr, done.stdout + done.stderr
