"""The zygote, and the Node jail, driven as the host drives them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap

import anyio
import psutil
import pytest

from jail.attempts import eventually, install, is_gone
from pi_sandbox.access.worker_jail import ExtensionJail, caps_of, worker_job
from pi_sandbox.launcher import zygote_process
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.limits import Limits
from pi_sandbox.places import Places
from pi_sandbox.trust.permissions import Permissions
from pi_sandbox.trust.plan import Plan
from pi_sandbox.wire.jobs import NOT_STARTED, Job
from rig import write

pytestmark = pytest.mark.anyio


def shell_job(script, cwd=b"/", **environ):
    variables = {name.encode(): value.encode() for name, value in ({"PATH": os.defpath} | environ).items()}
    argv = [b"/bin/sh", b"-c", script.encode()]
    return Job(argv=argv, cwd=cwd, environ=variables, caps=caps_of(Limits()))


def spawn(zygote, job, descriptors):
    return zygote.start(job, *descriptors)[0]


@pytest.fixture
def process():
    return zygote_process.start()


@pytest.fixture
def zygote(process):
    zygote = Zygote(process)
    yield zygote
    zygote.close()


@pytest.fixture
def null():
    with open(os.devnull, "r+") as file:
        yield [file.fileno()] * 3


async def test_many_children_each_get_their_own_exit_code(zygote, null):
    children = [spawn(zygote, shell_job(f"exit {code}"), null) for code in range(60)]
    assert [await child.wait() for child in children] == list(range(60))


async def test_a_child_can_be_killed_before_it_exists(zygote, null):
    child = spawn(zygote, shell_job("sleep 30"), null)
    child.kill()
    assert await child.wait() == -signal.SIGKILL
    child.kill()
    assert await spawn(zygote, shell_job("true"), null).wait() == 0


async def test_a_child_that_cannot_be_set_up_says_why(zygote, null, tmp_path):
    with open(tmp_path / "log", "w") as log:
        child = spawn(zygote, shell_job("true", cwd=b"/no/such/folder"), [*null[:2], log.fileno()])
    assert await child.wait() == NOT_STARTED
    assert "/no/such/folder" in (tmp_path / "log").read_text()


async def test_a_dead_zygote_takes_its_children_and_is_replaced(process, zygote, null):
    child = spawn(zygote, shell_job("sleep 30 & wait"), null)
    family = eventually(lambda: len(found := psutil.Process(process.pid).children(recursive=True)) == 2 and found)
    eventually(lambda: child.pid)
    os.kill(process.pid, signal.SIGKILL)
    assert await child.wait() == -signal.SIGKILL
    assert "ended" in child.failure
    eventually(lambda: all(map(is_gone, family)))
    assert await spawn(zygote, shell_job("exit 7"), null).wait() == 7


async def test_no_secret_reaches_the_zygotes_memory(monkeypatch, null):
    in_host, in_job = (f"decoy-{os.urandom(8).hex()}" for _ in range(2))
    monkeypatch.setenv("DECOY", in_host)
    zygote = Zygote(process := zygote_process.start())
    await spawn(zygote, shell_job("true", GRANTED=in_job), null).wait()
    memory = b""
    with open(f"/proc/{process.pid}/maps") as maps, open(f"/proc/{process.pid}/mem", "rb", 0) as source:
        for span, mode, *_ in map(str.split, maps):
            start, end = (int(address, 16) for address in span.split("-"))
            memory += os.pread(source.fileno(), end - start, start) if mode.startswith("rw") else b""
    zygote.close()
    assert b"LANG=C.UTF-8" in memory
    assert in_host.encode() not in memory
    assert in_job.encode() not in memory


async def test_the_project_cannot_shadow_an_import(monkeypatch, tmp_path, null):
    folders = [tmp_path, tmp_path / "site-packages"]
    for folder in folders:
        for name in ("msgspec", "socket", "sitecustomize", "pi_core"):
            write(folder / f"{name}.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", ["", ".", "site-packages", *map(str, folders), *sys.path])
        zygote = Zygote(zygote_process.start())
    assert await spawn(zygote, shell_job("true"), null).wait() == 0
    zygote.close()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("arguments", [[], ["--unconfined"]])
def test_no_process_outlives_a_killed_host(rig, arguments):
    stray = "subprocess.Popen(['/bin/sleep', '60'], start_new_session=True)"
    install(rig, {"stray": stray, "wait": "(own / 'ready').write_text(str(os.getpid())); time.sleep(60)"})
    host = rig.start(*arguments, "--print", "/try")
    worker = eventually(lambda: "".join(path.read_text() for path in rig.agent.rglob("ready")))
    family = psutil.Process(host.pid).children(recursive=True)
    assert len(family) >= 2 + len(arguments)
    os.kill(int(worker), signal.SIGSTOP)
    host.kill()
    eventually(lambda: all(map(is_gone, family)))


def test_the_zygote_follows_its_host_not_a_thread_or_a_fork_of_it():
    program = """
        import os, sys, threading
        from pi_sandbox.launcher import zygote_process
        from pi_sandbox.launcher.client import Zygote
        from jail.test_zygote import shell_job, spawn
        import anyio

        def start():
            global zygote, process
            zygote = Zygote(process := zygote_process.start())
            assert anyio.run(spawn(zygote, shell_job("true"), [0]).wait) == 0
        thread = threading.Thread(target=start)
        thread.start(), thread.join()
        assert anyio.run(spawn(zygote, shell_job("exit 7"), [0]).wait) == 7
        if os.fork():
            print(process.pid, flush=True)
        sys.stdin.read()
    """
    tests = os.path.dirname(os.path.dirname(__file__))
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(command, cwd=tests, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        zygote = psutil.Process(int(host.stdout.readline()))
        assert not is_gone(zygote)
        host.kill()
        eventually(lambda: is_gone(zygote))


NODE_SCRIPT = """
import fs from "node:fs"; import net from "node:net"; import cp from "node:child_process";
import crypto from "node:crypto"; import { once } from "node:events";
const [data, decoy, port] = process.argv.slice(2), results = {};
const acts = {
  timers: () => new Promise((done) => setTimeout(done, 5)),
  files: async () => { await fs.promises.writeFile(`${data}/a`, "x"); fs.copyFileSync(`${data}/a`, `${data}/b`); },
  import: () => import("./library.mjs"),
  crypto: () => crypto.createHash("sha256").update(crypto.randomBytes(8)).digest(),
  memory: () => Array.from({ length: 500_000 }, (_, n) => ({ n })),
  read: () => fs.readFileSync(decoy),
  chmod: () => fs.chmodSync(decoy, 0o600),
  proc: () => fs.readFileSync("/proc/self/status"),
  spawn: () => cp.execFileSync("/bin/true"),
  "spawn itself": () => cp.execFileSync(process.execPath, ["--version"]),
  net: async () => { const link = net.connect(+port, "127.0.0.1"); await once(link, "connect"); link.destroy(); },
  signal: () => process.kill(process.ppid, 0),
};
for (const [name, act] of Object.entries(acts)) {
  try { await act(); results[name] = "done"; } catch (error) { results[name] = error.code ?? String(error); }
}
const input = new net.Socket({ fd: 3, writable: false });
results.pipe = String(await once(input, "data"));
new net.Socket({ fd: 4, readable: false }).end(JSON.stringify(results), () => process.exit(0));
"""
# PI_SANDBOX_TEST_NODES names more Node programs to try, separated as in PATH.
NODES = [node for node in (shutil.which("node"), *os.environ.get("PI_SANDBOX_TEST_NODES", "").split(":")) if node]


@pytest.mark.parametrize("node", NODES)
@pytest.mark.parametrize("unconfined", [False, True])
async def test_node_works_and_is_contained(zygote, null, tmp_path, node, unconfined):
    node = subprocess.check_output([node, "-p", "process.execPath"], text=True).strip()
    code, data = tmp_path / "code", tmp_path / "data"
    for path, text in {
        code / "main.mjs": NODE_SCRIPT,
        code / "library.mjs": "",
        data / "x": "",
        tmp_path / "decoy": "",
    }.items():
        write(path, text)
    paths = {"path": code, "code": code, "entry": code / "main.mjs", "data_dir": data}
    plan = Plan(
        name="n",
        origin="cli",
        language="typescript",
        digest="",
        permissions=Permissions(),
        timeout=9,
        on_failure=None,
        **paths,
    )
    (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
    with socket.create_server(("127.0.0.1", 0)) as server, open(tmp_path / "log", "w") as log:
        argv = [node, str(plan.entry), str(data), str(tmp_path / "decoy"), str(server.getsockname()[1])]
        places = Places(tmp_path, tmp_path / "agent", tmp_path)
        job = worker_job(ExtensionJail(plan, places, Limits(), data, unconfined=unconfined), argv)
        child = spawn(zygote, job, [null[0], log.fileno(), log.fileno(), their_in, their_out])
        os.write(our_out, b"hello")
        with anyio.fail_after(60):
            assert await child.wait() == 0, (tmp_path / "log").read_text()
    results = json.loads(os.read(our_in, 1 << 16))
    for descriptor in (their_in, our_out, our_in, their_out):
        os.close(descriptor)
    assert results.pop("pipe") == "hello"
    refused = [] if unconfined else ["read", "chmod", "proc", "spawn", "spawn itself", "net", "signal"]
    assert {name: "refused" if result in ("EACCES", "EPERM") else result for name, result in results.items()} == {
        name: "refused" if name in refused else "done" for name in results
    }
