"""What a Node worker cannot do, beside the same acts succeeding under --unconfined, and how its failures end.

All targets are decoys, and each excess is bounded, so that it is harmless if nothing stops it.
"""

import json
import socket
import subprocess

import pytest

from rig import API_KEY, Rpc, write
from typescript.support import call, command, errors, extension, prompt, said, tried

pytestmark = pytest.mark.typescript
HEAD = """
import * as fs from "node:fs"; import * as net from "node:net"; import * as dgram from "node:dgram";
import { once } from "node:events";
const spin = () => { for (const end = Date.now() + 20_000; Date.now() < end; ); };
const linger = () => new Promise((resolve) => setTimeout(resolve, 20_000));
// Beneath the adapter, which would ask the host.
const start = (file) => {
  const handle = new (require("node:child_process").ChildProcess)()._handle;
  const error = handle.spawn({ file, args: [file, "--version"], stdio: Array(3).fill({ type: "ignore" }) });
  if (error) throw { code: require("node:util").getSystemErrorName(error) };
};
"""
ACTS = {
    "read": "fs.readFileSync(decoy)",
    "append": "fs.appendFileSync(decoy, 'x')",
    "list": "fs.readdirSync(outside)",
    "create": "fs.writeFileSync(outside + '/new', '')",
    "chmod": "fs.chmodSync(decoy, 0o600)",
    "symlink": "fs.symlinkSync(decoy, ctx.dataDir + '/link')",
    "import": "require(outside + '/module.cjs')",
    "read the project": "fs.readFileSync('notes.txt')",
    "read models.json": "fs.readFileSync(process.env.PI_CODING_AGENT_DIR + '/models.json')",
    "change its own code": "fs.openSync(__filename, 'a')",
    "tcp": "once(net.connect(port, '127.0.0.1'), 'connect')",
    "listen": "once(net.createServer().listen(0, '127.0.0.1'), 'listening')",
    "unix socket": "(process.chdir(outside), once(net.connect('socket'), 'connect'))",
    "udp": "once(dgram.createSocket('udp4').bind(0, '127.0.0.1'), 'listening')",
    "start a program": "start('/bin/true')",
    "start Node": "start(process.execPath)",
    "signal": "process.kill(bystander, 'SIGCONT')",
    "read its variables": "fs.readFileSync(`/proc/${bystander}/environ`)",
}


@pytest.mark.parametrize("confined", [True, False], ids=["confined", "unconfined"])
def test_files_sockets_and_processes_are_out_of_reach(rig, confined, monkeypatch):
    outside = rig.root / "outside"
    for path in (outside / "decoy", outside / "module.cjs", rig.project / "notes.txt"):
        write(path, "1")
    monkeypatch.chdir(outside)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server("socket", family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={}) as bystander,
    ):
        targets = [str(outside), str(outside / "decoy"), server.getsockname()[1], bystander.pid]
        source = f"const [outside, decoy, port, bystander] = {json.dumps(targets)}; const ends = {{}};"
        for name, act in ACTS.items():
            source += f"\nends[{name!r}] = await (async () => {act})().then(() => 'ok', (error) => error.code);"
        rpc = tried(
            rig, command(source + "say(ctx, ends)", head=HEAD, permissions=[]), *([] if confined else ["--unconfined"])
        )
        rpc.close()
    ends = json.loads(rpc.notices()[-1])
    assert list(ends) == list(ACTS)
    assert {name: end for name, end in ends.items() if end not in (("EACCES", "EPERM") if confined else ("ok",))} == {}
    assert (outside / "decoy").read_text() == ("1" if confined else "1x")


def test_it_gets_its_grants_and_folders_and_no_other_variable(rig):
    write(rig.project / "docs/a.txt", "granted")
    rig.env |= {"SHOWN": "yes", "HIDDEN": "decoy-value", "NODE_OPTIONS": "--require=./hook.cjs"}
    source = """
        for (const folder of [ctx.dataDir, process.env.TMPDIR, "out"]) fs.writeFileSync(`${folder}/note`, "kept");
        say(ctx, [fs.readFileSync("docs/a.txt", "utf8"), process.env.SHOWN, [process.env, process.argv]]);
    """
    rpc = tried(rig, command(source, head=HEAD, permissions=["read:docs", "write:out", "env:SHOWN"]))
    ((text, shown, seen),) = said(rpc)
    assert (text, shown, (rig.project / "out/note").read_text()) == ("granted", "yes", "kept")
    assert not any(secret in json.dumps(seen) for secret in (API_KEY, "decoy-value", "NODE_OPTIONS"))


FAILURES = {
    "throw": ("throw new Error('broken')", "broken"),
    "misspelt result": ("return { blok: true }", "unknown field `blok`"),
    "circular result": ("event.input.self = event.input", "circular"),
    "endless await": ("await linger()", "gave no answer"),
    "spin": ("spin()", "gave no answer"),
    "exit": ("process.exit(3)", "exited with status 3"),
    "memory": (
        "const hoard = Array.from({ length: 7 }, () => Buffer.alloc(100 << 20, 1)); await linger(); hoard.pop()",
        "memory",
    ),
    "flood": ("for (let n = 0; n < 200_000; n++) ctx.ui.setStatus('s', 'x'); await linger()", "flooded"),
    "garbage": ("fs.writeSync(4, Buffer.from([0, 0, 0, 3, 0xc1, 97, 98])); await linger()", "malformed frame"),
}


@pytest.mark.parametrize(("body", "cause"), FAILURES.values(), ids=FAILURES)
def test_a_failing_guard_blocks_the_call_and_works_again_afterwards(make_rig, body, cause):
    rig = make_rig(call("write", path="first", content=""), call("write", path="second", content=""))
    handler = f'pi.on("tool_call", async (event, ctx) => {{ if (event.input.path === "first") {{ {body} }} }});'
    rig.extension("guard.ts", extension(handler, head=HEAD))
    status, out, err = rig.run("-p", "go", "--extension-timeout", "3" if cause == "gave no answer" else "15")
    assert (status, out) == (0, "done\n"), err
    assert cause in err
    assert [path.name for path in rig.project.iterdir()] == ["second"]


def test_printing_timers_and_stray_errors_harm_nothing(rig):
    source = """
        console.log("x".repeat(1 << 20)); setInterval(() => {}, 1000);
        pi.on("agent_start", async () => {
          Promise.reject(new Error("stray promise")); setTimeout(() => { throw new Error("stray timer"); });
          await new Promise((resolve) => setTimeout(resolve, 20));
        });
    """
    rig.extension("noisy.ts", extension(source))
    prompt(rpc := Rpc(rig))
    assert errors(rpc) == ["stray promise", "stray timer"]
    assert rpc.close() == 0


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("export default function (pi) {\n  const a = ;\n}", "bad.ts:2"),
        ("type A = 1;\n\nexport default function (pi) {\n  pi.nothing();\n}", "bad.ts:4"),
        ("export const a = 1;", "export default function (pi)"),
        ('import a from "absent"; export default () => a;', "must be a folder"),
    ],
    ids=["syntax", "throws", "no factory", "missing import"],
)
def test_a_load_failure_says_where_and_what_to_do(rig, source, words):
    rig.extension("bad.ts", source)
    status, _, err = rig.run("-p", "go")
    assert (status, rig.bodies()) == (1, [])
    assert words in err
    assert "worker/node" not in err
