"""Node's own modules in a worker: running programs, HTTP clients, and the private home."""

import gzip
import json
import os

import pytest

from rig import API_KEY, Rpc, write
from typescript.support import call, command, errors, extension, prompt, said, tried

pytestmark = pytest.mark.typescript
HEAD = """
import * as fs from "node:fs"; import { once } from "node:events"; import { homedir } from "node:os";
import { execFile, spawn, spawnSync } from "node:child_process"; import { buffer } from "node:stream/consumers";
const code = (act) => (async () => act())().catch((error) => error.code ?? error.message);
const agentDir = process.env.PI_CODING_AGENT_DIR;
"""


def test_a_program_is_talked_to_and_signalled_while_it_runs(rig):
    source = """
        const cat = spawn("cat"), bytes = Buffer.alloc(300_000, Buffer.from([0, 255, 200]));
        cat.stdin.write("ping");
        say(ctx, [String(await once(cat.stdout, "data")), process.kill(cat.pid, 0)]);
        cat.stdin.end(bytes);
        const [back, end] = await Promise.all([buffer(cat.stdout), once(cat, "close")]);
        say(ctx, [back.equals(bytes), end, await code(() => process.kill(cat.pid, 0))]);

        const log = fs.openSync(ctx.dataDir + "/log", "w"), env = { ...process.env, WORD: "a=b" };
        const shell = spawn("echo $WORD >&2; echo up; sleep 30", { shell: true, env, stdio: ["ignore", "pipe", log] });
        fs.closeSync(log);
        await once(shell.stdout, "data");
        process.kill(-shell.pid, "SIGKILL");
        say(ctx, [await once(shell, "close"), fs.readFileSync(ctx.dataDir + "/log", "utf8")]);
        say(ctx, await new Promise((resolve) => execFile("sh", ["-c", "exec sleep 30"], { timeout: 50 },
          (error) => resolve(error.signal))));
        say(ctx, [await code(() => once(spawn("true"), "exit")), spawnSync("absent").error.code]);
    """
    assert said(tried(rig, command(source, head=HEAD, permissions=["run:cat", "run:sh", "run:absent"]))) == [
        ["ping", True],
        [True, [0, None], "ESRCH"],
        [[None, "SIGKILL"], "a=b\n"],
        "SIGTERM",
        ["EACCES", "ENOENT"],
    ]


def test_further_pipes_go_both_ways_and_a_forked_program_exchanges_messages(rig):
    source = """
        const shell = spawn("sh", ["-c", "cat <&3 >&5; echo back >&3"], { stdio: [0, 1, 2, "pipe", "ignore", "pipe"] });
        shell.stdio[3].end("there");
        const [back, there] = await Promise.all([buffer(shell.stdio[3]), buffer(shell.stdio[5]), once(shell, "close")]);
        say(ctx, [String(there), String(back), shell.stdio[4]]);

        const script = fs.mkdtempSync("/tmp/probe-") + "/echo.cjs", text = "é\\n\\u2028".repeat(50_000);
        fs.writeFileSync(script, "process.on('message', (message) => process.send([message]))");
        const child = require("node:child_process").fork(script);
        child.send({ text });
        say(ctx, [(await once(child, "message"))[0][0].text === text, script.startsWith(process.env.TMPDIR)]);
        child.disconnect();
        say(ctx, [await once(child, "close"), child.connected]);
    """
    rpc = tried(rig, command(source, head=HEAD, permissions=["run:sh", "run:node"]))
    assert (errors(rpc), said(rpc)) == ([], [["there", "back\n", None], [True, True], [[0, None], False]])


def test_a_program_of_its_own_runs_and_has_no_say_in_what_it_may_read(rig):
    write(decoy := rig.home / "notes/decoy", "decoy")
    folder = rig.root / "out"
    (folder / "bin").mkdir(parents=True)
    # An installed program may read the lib folder beside it.
    (folder / "lib").symlink_to(decoy.parent)
    source = f"""
        const script = '#!/usr/bin/env node\\nconsole.log("ran");'
          + 'console.log(require("fs").readFileSync("{decoy}", "utf8"))';
        for (const file of ["{folder}/bin/tool", homedir() + "/.probe/tool"]) {{
          fs.mkdirSync(require("node:path").dirname(file), {{ recursive: true }});
          fs.writeFileSync(file, script, {{ mode: 0o700 }});
          say(ctx, (await pi.exec(file)).stdout);
        }}
    """
    for more, shown in ([], "ran\n"), ([f"read:{decoy}"], "ran\ndecoy\n"):
        grants = ",".join([f"write:{folder}", *more])
        answers = [{"value": "Once"}] * 2
        assert (
            said(tried(rig, command(source, head=HEAD), "--grant", f"probe={grants}", answers=answers)) == [shown] * 2
        )


def test_a_program_ends_with_the_session(rig):
    rpc = tried(rig, command('say(ctx, spawn("sleep", ["30"]).pid)', head=HEAD, permissions=["run:sleep"]))
    (pid,) = said(rpc)
    assert os.path.exists(f"/proc/{pid}")
    rpc.call({"type": "new_session"})
    prompt(rpc, "/try")
    assert (os.path.exists(f"/proc/{pid}"), errors(rpc)) == (False, [])


def test_http_clients_and_look_ups_reach_granted_hosts_only(rig, serve):
    server = serve(lambda request: request.reply([gzip.compress(request.body + b"!")], content_encoding="gzip"))
    other = serve()
    head = f'{HEAD} import http from "node:http"; import https from "node:https"; import dns from "node:dns/promises";'
    port = server.address.partition(":")[2]
    source = f"""
        const post = (client, url) => (async () => {{
          const [response] = await once(client.request(url, {{ method: "POST" }}).end("é"), "response");
          return [response.statusCode, String(await buffer(response))];
        }})().catch((error) => error.message);
        say(ctx, [await post(http, "{server.url}/a"), await post(http, "{server.url}/b")]);
        say(ctx, [await post(http, "{other.url}"), await post(https, "https://{other.address}")]);
        say(ctx, await dns.lookup("localhost", 4));
    """
    permissions = [f"net:{server.address}", f"net:localhost:{port}"]
    answers, refusals, address = said(tried(rig, command(source, head=head, permissions=permissions)))
    assert answers == [[200, "é!"]] * 2
    assert all(f"net:{other.address}" in words for words in refusals)
    assert (other.requests, address) == ([], {"address": "127.0.0.1", "family": 4})


def test_hidden_files_in_the_home_are_private_and_last(rig):
    write(rig.agent / "settings.json", json.dumps({"theme": "light", "httpProxy": "http://me:decoy@127.0.0.1:9"}))
    rig.env["NO_PROXY"] = "*"
    source = """
        const folder = homedir() + "/.config/probe", seen = fs.existsSync(folder + "/a");
        await fs.promises.mkdir(folder, { recursive: true });
        fs.writeFileSync(folder + "/a.tmp", "kept");
        fs.chmodSync(folder + "/a.tmp", 0o600);
        await new Promise((resolve) => fs.rename(folder + "/a.tmp", folder + "/a", resolve));
        fs.writeFileSync(homedir() + "/.pi/agent/extensions/probe.json", "{}");
        say(ctx, [seen, fs.readdirSync(folder), fs.realpathSync(folder) === folder]);
        say(ctx, [(await pi.exec("sh", ["-c", 'cat ~/.config/probe/a "$0"', folder + "/a"])).stdout]);
        say(ctx, [fs.existsSync(agentDir + "/extensions/probe.json"), fs.existsSync(agentDir + "/models.json")]);
        say(ctx, [pi.getSettings(), JSON.parse(fs.readFileSync(homedir() + "/.pi/agent/settings.json"))]);
        say(ctx, [process.env.SCRIPTED_KEY, await code(() => fs.writeFileSync(homedir() + "/report.txt", ""))]);
    """
    for seen in (False, True):
        rpc = tried(rig, command(source, head=HEAD), "--grant", "probe=run:sh")
        assert said(rpc) == [
            [seen, ["a"], True],
            ["keptkept"],
            [True, False],
            [{"theme": "light"}] * 2,
            [None, "EACCES"],
        ]
        assert API_KEY not in json.dumps(rpc.records)
    assert not (rig.home / ".config").exists()
    assert not (rig.agent / "extensions/probe.json").exists()


def test_threads_and_copies_of_folders_work(rig):
    source = """
        const { Worker } = require("node:worker_threads");
        const script = 'require("node:worker_threads").parentPort.postMessage(7)';
        fs.mkdirSync(ctx.dataDir + "/first/inner", { recursive: true });
        fs.cpSync(ctx.dataDir + "/first", ctx.dataDir + "/a", { recursive: true });
        await fs.promises.cp(ctx.dataDir + "/a", ctx.dataDir + "/b", { recursive: true });
        say(ctx, [await once(new Worker(script, { eval: true }), "message"), fs.readdirSync(ctx.dataDir + "/b")]);
        say(ctx, [process.memoryUsage().rss > 0, await code(() => fs.readFileSync(`/proc/${process.ppid}/maps`))]);
    """
    assert said(tried(rig, command(source, head=HEAD))) == [[[7], ["inner"]], [True, "EACCES"]]


def test_a_change_to_a_file_in_the_agent_folder_goes_to_a_copy_until_the_users_is_newer(rig):
    write(file := rig.agent / "probe.json", "theirs")
    source = """
        if (args) fs.appendFileSync(agentDir + "/probe.json", args);
        say(ctx, fs.readFileSync(agentDir + "/probe.json", "utf8"));
    """
    rpc = tried(rig, command(source, head=HEAD), "--grant", f"probe=read:{file}")
    prompt(rpc, "/try +own")
    assert file.read_text() == "theirs"
    write(file, "newer")
    prompt(rpc, "/try")
    assert said(rpc) == ["theirs", "theirs+own", "newer"]


READS = {
    "sync": 'if (fs.existsSync(file)) text = fs.readFileSync(file, "utf8")',
    "promise": "text = await (await import('node:fs/promises')).readFile(file, 'utf8')",
    "stream": "text = String(await buffer(fs.createReadStream(file)))",
    "callback": "text = await new Promise((done) => fs.readFile(file, 'utf8', (_, read) => done(read ?? text)))",
    "access": "fs.accessSync(file, fs.constants.R_OK); text = await (await fs.promises.open(file)).readFile('utf8')",
    "blob": "text = await (await fs.openAsBlob(file)).text()",
    "require": 'text = JSON.stringify(require("node:module").createRequire(__filename)(file))',
    "import": "text = JSON.stringify((await import(file)).default)",
    "thread": "[text] = await once(inThread(`String(require('fs').readFileSync('${file}'))`), 'message')",
    "program": "text = spawnSync(`cat ${file} 2>&- || echo []`, { shell: true, encoding: 'utf8' }).stdout",
}


def guard(read):
    source = f"""
        let text = "[]";
        const inThread = (read) => new (require("node:worker_threads").Worker)(
          `require("worker_threads").parentPort.postMessage(${{read}})`, {{ eval: true }});
        pi.on("session_start", async () => {{
          const file = agentDir + "/extensions/rules.json";
          try {{ {read}; }} catch {{}}
        }});
        pi.on("tool_call", ({{ toolName }}) => ({{ block: JSON.parse(text).includes(toolName), reason: "Listed." }}));
    """
    return extension(source, head=HEAD)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_guard_that_cannot_read_its_settings_blocks(make_rig, read):
    rig = make_rig(call("write", path="made", content=""))
    rig.extension("guard.ts", guard(read))
    rig.extension("rules.json", '["bash"]')
    assert "read:~/.pi/agent/extensions/rules.json" in rig.run("-p", "go", "--grant", "guard=run:sh")[2]
    assert not (rig.project / "made").exists()


@pytest.mark.parametrize("way", ["thread", "program"])
def test_with_the_grant_a_thread_or_program_reads_the_users_rules(make_rig, way):
    rig = make_rig(call("write", path="made", content=""))
    rig.extension("guard.ts", guard(READS[way]))
    rig.extension("rules.json", '["write"]')
    rig.run("-p", "go", "--grant", "guard=run:sh,read:~/.pi/agent/extensions/rules.json")
    assert rig.tool_results() == ["Listed."]


@pytest.mark.parametrize(
    ("key", "grant", "result"),
    [("guard", "tools", "setting:guard"), ("guard", "setting:guard", "Listed."), ("other", "tools", "made")],
)
def test_a_guard_blocks_if_it_looks_at_a_withheld_setting(make_rig, key, grant, result):
    rig = make_rig(call("write", path="made", content=""))
    copied = "structuredClone(JSON.parse(JSON.stringify({ ...pi.getSettings() })))"
    rig.extension("guard.ts", guard(f"text = JSON.stringify({{ ...{copied}.{key} }}.tokenPatterns ?? [])"))
    write(rig.agent / "settings.json", json.dumps({"guard": {"tokenPatterns": ["write"]}, "other": {"token": "a1"}}))
    rig.run("-p", "go", "--grant", f"guard={grant}")
    assert result in rig.tool_results()[0] and (rig.project / "made").exists() == (key == "other")


def test_after_a_no_the_guard_has_its_own_default_for_the_setting(make_rig):
    rig = make_rig(call("write", path="made", content=""))
    rig.extension("guard.ts", guard("text = JSON.stringify({ tokens: ['write'], ...pi.getSettings().guard }.tokens)"))
    write(rig.agent / "settings.json", json.dumps({"guard": {"tokens": ["decoy"]}}))
    prompt(rpc := Rpc(rig, answers=[{"value": "No"}]))
    rpc.until(lambda record: record["type"] == "agent_end")
    assert rig.tool_results() == ["Listed."]


def test_after_a_yes_the_guard_has_the_users_rules(make_rig, open_tty):
    rig = make_rig(call("bash", command="touch ran"), call("write", path="made", content=""))
    rig.extension("guard.ts", guard(READS["sync"]))
    rig.extension("rules.json", '["bash"]')
    tty = open_tty(rig)
    tty.answer("rules.json", "\x1b[B\r")
    tty.ask("go", "done")
    assert (rig.tool_results()[0], os.listdir(rig.project)) == ("Listed.", ["made"])


def test_a_granted_file_can_be_saved_by_way_of_a_temporary_one(rig):
    file = rig.home / ".probe.json"
    write(file, "old")
    source = (
        'const file = homedir() + "/.probe.json"; fs.writeFileSync(file + "~", "new"); fs.renameSync(file + "~", file)'
    )
    rig.extension("probe.ts", command(source, head=HEAD))
    prompt(rpc := Rpc(rig), "/try")
    assert (file.read_text(), f"write:{file}" in "".join(errors(rpc))) == ("old", True)
    prompt(rpc := Rpc(rig, "--grant", f"probe=write:{file}"), "/try")
    assert (file.read_text(), errors(rpc)) == ("new", [])
