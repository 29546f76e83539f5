"""How an extension's files are found, transpiled and cached."""

import json

import pytest

from rig import Rpc, write
from typescript.support import command, errors, prompt, said, tried

pytestmark = pytest.mark.typescript


def folder(rig, source, files):
    root = rig.extension("pack/index.ts", source).parent
    for name, text in files.items():
        write(root / name, text if isinstance(text, str) else json.dumps(text))
    return root


def outcome(rig):
    prompt(rpc := Rpc(rig), "/try")
    assert (rpc.close(), errors(rpc)) == (0, [])
    return said(rpc)


def test_every_kind_of_module_and_import_works_cold_and_cached(rig):
    head = """
        import { word, Shape } from "./lib/word.js"; import twice from "twice"; import data from "./data.json";
        import old, { named } from "old"; import { late } from "./late"; import { even } from "./even.ts";
        import { createRequire } from "node:module"; import { fileURLToPath } from "node:url";
        const require = createRequire(import.meta.url), __dirname = fileURLToPath(new URL(".", import.meta.url));
    """
    source = """
        const name = "comp" + "uted";
        say(ctx, [twice(word + data.end), old(), named, late, even(4), new Shape(2).size, require("./data.json").end]);
        say(ctx, [(await import(`./${name}.ts`)).default, (await old.later()).default("b"), "import(import.meta)"]);
        say(ctx, [import.meta.resolve("./data.json").endsWith("/pack/data.json"), __dirname.endsWith("/pack/")]);
    """
    files = {
        "package.json": {"type": "module"},
        "data.json": {"end": "!"},
        "lib/word.ts": '\ufeffenum Words { A = "é" }\r\nexport const word: string = Words.A;\r\n'
        "class Base { constructor(public size: number) {} }\nexport class Shape extends Base { size: number; }",
        "late.ts": 'import { first } from "./first.mjs"; export const late = await (first || 0);',
        "first.mjs": "export const first = await new Promise((resolve) => setTimeout(resolve, 1, 7));",
        "even.ts": 'import { odd } from "./odd"; export const even = (n) => !n || odd(n - 1);',
        "odd.ts": 'import { even } from "./even"; export const odd = (n) => !!n && even(n - 1);',
        "computed.ts": "let freed = 0; { using held = { [Symbol.dispose]: () => freed++ }; } export default freed;",
        "node_modules/twice/package.json": {"exports": {"import": "./i.js"}, "imports": {"#n": "./n.js"}},
        "node_modules/twice/i.js": 'import n from "#n"; export default (text) => text.repeat(n);',
        "node_modules/twice/n.js": "export default 2;",
        "node_modules/old/index.js": "#!/usr/bin/env node\nsloppy = 1; module.exports = () => sloppy;"
        'module.exports.named = "n"; module.exports.later = () => import("twice");',
    }
    folder(rig, command(source, head=head), files)
    rig.extension("old.js", 'module.exports = (pi) => pi.on("session_start", (_, ctx) => ctx.ui.notify("1"));')
    expected = [1, ["é!é!", 1, "n", 7, True, 2, "!"], [1, "bb", "import(import.meta)"], [True, True]]
    assert [outcome(rig), outcome(rig)] == [expected, expected]


def test_a_changed_dependency_or_a_damaged_cache_is_not_obeyed(rig):
    files = {"node_modules/dep/package.json": {"main": "a.js"}, "node_modules/dep/a.js": "export default 1;"}
    root = folder(rig, command("say(ctx, dep)", head='import dep from "dep";'), files)
    assert outcome(rig) == [1]
    write(root / "node_modules/dep/a.js", "export default 2;")
    assert outcome(rig) == [2]
    for record in rig.agent.glob("sandbox/transpiled/**/*.unit"):
        record.write_bytes(record.read_bytes()[:-9])
    assert outcome(rig) == [2]


def test_libraries_load_only_when_used_and_the_transpiler_only_for_new_code(rig):
    head = """
        import { Text } from "@earendil-works/pi-tui";
        import { AgentSession, estimateTokens, truncateHead } from "@earendil-works/pi-coding-agent";
    """
    source = """
        say(ctx, [truncateHead("a").content, Object.keys(require.cache).some((path) => path.endsWith("swc.node"))]);
        if (args) say(ctx, [typeof AgentSession, new Text("hi", 0, 0).render(4)]);
        if (args) say(ctx, estimateTokens({ role: "user", content: "12345678" }));
        await new Promise(setImmediate);
    """
    tried(rig, command(source, head=head)).close()
    (cache,) = rig.agent.glob("sandbox/transpiled/*/*")
    used = {path.name.partition(".")[0] for path in cache.rglob("*.unit")}
    assert {"tui", "agent-light", "agent"} & used == {"agent-light"}
    prompt(rpc := Rpc(rig), "/try all")
    assert said(rpc) == [["a", False], ["function", ["hi  "]], 2]
    assert said(tried(rig, command("say(ctx, 'edited')"))) == ["edited"]
    assert not cache.exists()
