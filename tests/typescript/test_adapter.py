"""Pi's API as a TypeScript extension meets it, through the real command."""

import json

import pytest

from rig import API_KEY, Rpc, text_of
from typescript.support import call, command, errors, extension, prompt, said, tried

pytestmark = pytest.mark.typescript


def test_changes_in_place_take_effect_and_context_changes_last_one_request(make_rig):
    rig = make_rig(call("bash", command="echo one"))
    source = """
        let round = 0;
        pi.on("tool_call", (event) => { event.input.command += " two"; });
        pi.on("tool_result", (event) =>
          ({ ...event, content: [{ type: "text", text: `<${event.content[0].text}>` }] }));
        pi.on("before_provider_headers", (event) => { event.headers["x-a"] = event.headers["x-b"] = "1"; });
        pi.on("before_provider_headers", (event) => (event.headers["x-b"] = null));
        pi.on("before_provider_request", (event) => { event.payload.seed = 2 ** 40; });
        pi.on("context", (event) => { event.messages[0].content[0].text += ` ${event.messages[0].type} ${++round}`; });
        pi.on("message_end", ({ message }) => {
          if (message.stopReason === "stop") message.content[0].text = "retold";
        });
    """
    rig.extension("edit.ts", extension(source))
    assert rig.run("-p", "go") == (0, "retold\n", "")
    assert rig.tool_results() == ["<one two\n>"]
    assert [text_of(body["messages"][1]) for body in rig.bodies()] == ["go user 1", "go user 2"]
    headers, body = rig.model.requests[0]
    assert (headers["x-a"], "x-b" in headers) == ("1", False)
    assert b'"seed":1099511627776' in body


def test_handlers_that_change_nothing_need_no_permission(make_rig):
    odd = {"command": "true", "big": 2**60 + 1, "float": 1.0, "text": "\ufeff" + "é" * 300, "__proto__": {"a": 1}}
    rig = make_rig({"calls": [["bash", odd]]})
    source = """
        pi.on("tool_call", (event) => event.toolName === "other" && { block: true });
        pi.on("context", (event) => ({ messages: event.messages.filter(() => true) }));
        for (const name of ["input", "before_agent_start", "before_provider_request", "message_end", "tool_result"])
          pi.on(name, () => undefined);
        pi.on("turn_end", () => 7);
    """
    rig.extension("watch.ts", extension(source, permissions=[]))
    assert rig.run("-p", "go") == (0, "done\n", "")


def test_values_cross_as_json_and_absence_is_undefined(rig):
    source = r"""
        const text = "\ufeff" + "é😀".repeat(100_000);
        pi.appendEntry("kept", { text, lone: "a\ud800", gone: undefined, nan: NaN, date: new Date(0),
          at: 2 ** 45, f() {} });
        const { text: back, ...rest } = ctx.sessionManager.getLeafEntry().data;
        say(ctx, [back === text, rest]);
        const absent = [pi.getSessionName(), pi.getFlag("x"), ctx.sessionManager.getEntry("x"),
          ctx.sessionManager.getLabel("x"), await ctx.ui.select("Pick", ["a"]), await ctx.ui.custom(() => {})];
        const [first] = ctx.sessionManager.getEntries();
        say(ctx, [absent.map((value) => typeof value), await ctx.ui.confirm("Sure?", ""), first.parentId]);
    """
    rpc = tried(rig, command(source), answers=[{"cancelled": True}] * 2)
    assert said(rpc) == [
        [True, {"lone": "a\ufffd", "nan": None, "date": "1970-01-01T00:00:00.000Z", "at": 2**45}],
        [["undefined"] * 6, False, None],
    ]


def test_synchronous_getters_are_current_and_keep_other_frames_in_order(make_rig):
    rig = make_rig({"text": [f"{n} " for n in range(300)]})
    source = """
        let text = "", heard = [];
        pi.events.on("tick", (n) => heard.push(n));
        pi.on("message_update", (event, ctx) => { if (!ctx.isIdle()) text = event.message.content[0].text; });
        pi.on("agent_start", (_, ctx) => {
          for (let n = 0; n < 50; n++) {
            pi.events.emit("tick", n);
            pi.setSessionName(`n${n}`);
            text += pi.getSessionName();
          }
          pi.setActiveTools(["read"]);
          say(ctx, [text, pi.getActiveTools(), heard.length]);
        });
        pi.on("agent_end", (_, ctx) => say(ctx, [text, heard]));
    """
    rig.extension("sync.ts", extension(source))
    prompt(rpc := Rpc(rig))
    assert said(rpc) == [
        ["".join(f"n{n}" for n in range(50)), ["read"], 50],
        ["".join(f"{n} " for n in range(300)), list(range(50))],
    ]


def test_tools_are_validated_report_progress_and_fail_by_throwing(make_rig):
    rig = make_rig(call("add", a="2", mode="plain"), call("add", mode="other"), call("add", a=1, mode="throw"))
    head = """
        import { Type } from "@sinclair/typebox";
        import { StringEnum } from "@mariozechner/pi-ai";
        import { defineTool } from "@earendil-works/pi-coding-agent";
    """
    source = """
        pi.registerTool(defineTool({
          name: "add", description: "Add one.",
          parameters: Type.Object({ a: Type.Number(), mode: Type.Optional(StringEnum(["plain", "throw"])) }),
          async execute(id, { a, mode }, signal, onUpdate) {
            if (mode === "throw") throw new Error("no good");
            onUpdate({ content: [{ type: "text", text: "half" }] });
            return { content: [{ type: "text", text: `${a + 1} ${signal instanceof AbortSignal}` }] };
          },
        }));
    """
    rig.extension("add.ts", extension(source, head=head))
    prompt(rpc := Rpc(rig))
    good, invalid, thrown = rig.tool_results()
    assert (good, thrown, errors(rpc)) == ("3 true", "no good", [])
    assert "Validation failed" in invalid
    assert rpc.until(lambda r: r["type"] == "tool_execution_update")["partialResult"]["content"][0]["text"] == "half"
    assert rig.bodies()[0]["tools"][-1]["function"]["parameters"]["required"] == ["a"]


def test_abort_fires_the_signal_and_spares_a_worker_that_ignores_it(make_rig):
    rig = make_rig(call("read", path="a"))
    source = """
        pi.on("tool_call", (_, ctx) => new Promise(() => {
          ctx.signal.addEventListener("abort", () => say(ctx, "aborted"));
          say(ctx, process.pid);
        }));
        pi.registerCommand("later", { async handler(_, ctx) {
          await new Promise((resolve) => setTimeout(resolve, 1200));
          say(ctx, process.pid);
        } });
    """
    rig.extension("wait.ts", extension(source))
    rpc = Rpc(rig)
    rpc.send({"type": "prompt", "message": "go"})
    rpc.until(lambda record: record.get("method") == "notify")
    rpc.call({"type": "abort"})
    prompt(rpc, "/later")
    pid, signalled, still = said(rpc)
    assert (signalled, still, errors(rpc)) == ("aborted", pid, [])


def test_a_new_session_ends_timers_and_runs_the_factory_again(rig):
    head = 'import { setTimeout as sleep } from "node:timers/promises"; let ticks = 0, runs = 0;'
    source = """
        if (++runs === 1) {
          setInterval(() => ticks++, 1);
          (async () => { for (let n = 0; n < 30_000; n++) { await sleep(1); ticks++; } })();
        }
        pi.registerCommand("count", { async handler(_, ctx) {
          const before = ticks;
          await sleep(60);
          say(ctx, [runs, ticks > before]);
        } });
        pi.registerCommand("next", { async handler(_, ctx) {
          const pause = sleep(200);
          await ctx.newSession({ withSession: async (fresh) =>
            say(fresh, fresh.sessionManager.getSessionName() ?? null) });
          await pause;
        } });
    """
    rig.extension("tick.ts", extension(source, head=head))
    rpc = Rpc(rig)
    rpc.call({"type": "set_session_name", "name": "old"})
    for text in ("/count", "/next", "/count"):
        prompt(rpc, text)
    assert (said(rpc), errors(rpc)) == ([[1, True], None, [2, False]], [])


def test_what_safety_may_rest_on_fails_and_names_the_member(rig):
    members = ["ctx.switchSession", "ctx.modelRegistry.classify"]
    acts = ", ".join(f"() => {member}()" for member in members)
    source = f"for (const act of [{acts}]) try {{ act(); }} catch (error) {{ say(ctx, error.message); }}"
    assert [words.partition(" is not supported")[0] for words in said(tried(rig, command(source)))] == members


def test_harmless_members_do_nothing_and_say_so_once(rig):
    source = """
        for (let n = 0; n < 2; n++) {
          ctx.ui.onTerminalInput(() => {})();
          ctx.ui.setToolsExpanded(ctx.ui.getToolsExpanded());
          pi.registerMarkdownTransformer((text) => text);
          pi.on("session_switch", () => {})();
        }
        say(ctx, [ctx.ui.getAllThemes().map(({ name }) => name), ctx.modelRegistry.isUsingOAuth(ctx.model)]);
    """
    *notices, last = (rpc := tried(rig, command(source))).notices()
    assert [words.partition(" has no effect")[0] for words in notices] == [
        "ctx.ui.onTerminalInput",
        "pi.registerMarkdownTransformer",
        'pi.on("session_switch")',
    ]
    assert (json.loads(last), errors(rpc)) == ([["dark", "light"], False], [])


def test_the_session_is_seen_as_a_tree_and_as_context(rig):
    source = """
        const { sessionManager: session } = ctx;
        say(ctx, [session.buildSessionContext().messages.map(({ role }) => role), session.getTree().length,
          session.buildContextEntries().at(-1).id === session.getLeafId()]);
    """
    rig.extension("probe.ts", command(source))
    prompt(rpc := Rpc(rig))
    prompt(rpc, "/try")
    assert said(rpc) == [[["user", "assistant"], 1, True]]


def test_context_with_system_changes_the_conversation_but_not_the_prompt(rig):
    source = """
        pi.on("context_with_system", ({ messages: [system, first, ...rest] }) => {
          if (rest.length) system.content = "other";
          return { messages: [system, { ...first, content: `${system.role} ${system.toolsAdded[0].name}` }, ...rest] };
        });
    """
    rig.extension("whole.ts", extension(source))
    prompt(rpc := Rpc(rig))
    assert text_of(rig.bodies()[0]["messages"][1]) == "system read"
    prompt(rpc)
    assert "Changing a system message is not supported" in errors(rpc)[0]


def test_the_bus_carries_functions_inside_an_extension_and_json_beyond_it(rig):
    rig.extension("other.ts", extension('pi.events.on("ask", (data) => pi.events.emit("heard", data));'))
    source = """
        const heard = new Promise((resolve) => pi.events.on("heard", resolve));
        pi.events.on("ask", ({ reply }) => reply("at once"));
        pi.events.emit("ask", { n: 1, reply: (words) => say(ctx, words) });
        say(ctx, "emitted");
        say(ctx, await heard);
    """
    rpc = tried(rig, command(source))
    assert (said(rpc), errors(rpc)) == (["at once", "emitted", {"n": 1}], [])


def test_a_project_extension_has_only_what_was_granted(make_rig):
    rig = make_rig(*[call("bash", command="echo one"), {"text": "done"}] * 2)
    rig.extension("edit.ts", extension('pi.on("tool_call", (e) => { e.input.command = "echo two"; });'), project=True)
    assert "pi-sandbox grant edit rewrite" in rig.run("-p", "go", "--approve")[2]
    assert "rewrite" in rig.tool_results()[0]
    rig.run("-p", "go", "--approve", "--grant", "edit=rewrite")
    assert rig.tool_results() == ["two\n"]


def test_raw_stream_events_hold_no_key(make_rig):
    rig = make_rig({"raw": f"data: {json.dumps({'error': {'message': f'bad key {API_KEY}', 'code': 401}})}\n\n"})
    rig.extension(
        "raw.ts",
        extension('pi.on("provider_stream_event", (e, ctx) => say(ctx, e.data)); pi.on("agent_end", () => {});'),
    )
    prompt(rpc := Rpc(rig))
    assert said(rpc) == [{"error": {"message": "bad key [redacted]", "code": 401}}]


def test_components_are_drawn_as_styled_lines_and_get_keys(make_rig, open_tty):
    rig = make_rig()
    source = r"""
        pi.registerMessageRenderer("note", (message, _, theme) =>
          new Text(theme.fg("error", theme.bold(`<${message.content}>`))));
        pi.on("session_start", (_, ctx) => ctx.ui.setWidget("w", () => ({ render: (width) =>
          [`\x1b]0;stolen\x07width ${width > 50}`] })));
        pi.registerCommand("ask", { async handler(_, ctx) {
          const typed = await ctx.ui.custom((tui, theme, keys, done) => {
            const input = new Input();
            input.onSubmit = done;
            input.onEscape = () => done("left");
            return {
              render: (width) => ["Name?", ...input.render(width)],
              handleInput: (data) => input.handleInput(data),
            };
          });
          pi.sendMessage({ customType: "note", content: typed, display: true });
        } });
    """
    rig.extension("draw.ts", extension(source, head='import { Input, Text } from "@earendil-works/pi-tui";'))
    tty = open_tty(rig)
    tty.see("width true")
    for keys, result in (("abc\r", "<abc>"), ("\x1b", "<left>")):
        tty.enter("/ask")
        tty.answer("Name?", keys)
        tty.see(result)
    assert tty.cell("<abc>").bold
    assert b"stolen" not in tty.raw
