// Pi's `createAgentSession`. The session's messages are kept here, and the host runs each prompt as a subagent.
"use strict";
const { makeContext } = require("./context.cjs");
const { fill } = require("./events.cjs");
const { notSupported, report, withoutEffect } = require("./failures.cjs");
const { modelRegistry } = require("./models.cjs");
const { library } = require("./cache.cjs");
const { state, toolSpec } = require("./state.cjs");
const { BUILT_IN, PARENT, DefaultResourceLoader, parentTools } = require("./subagent_loader.cjs");
const { ask, askSync, newStream, tell } = require("./wire.cjs");

// The host asks an inline extension about none of these.
const NEVER_ASKED = `input context context_with_system tool_result before_provider_headers before_provider_request
  session_before_compact`.split(/\s+/);

/** @type {(text: string, images?: object[]) => object[]} */
const contentOf = (text, images = []) => [{ type: "text", text }, ...images];

class AgentSession {
  /** @type {Set<Function>} */
  #listeners = new Set();
  /** @type {{stream: number, started: boolean, controller: AbortController, ended: Promise<void>} | undefined} */
  #run;
  /** @type {{content: unknown, deliverAs: string}[]} Messages for a run that has yet to start. */
  #queued = [];
  /** @type {Set<string> | undefined} */
  #active;
  #options;
  #loader;

  /** @param {any} options */
  constructor(options) {
    this.#options = options;
    this.#loader = options.resourceLoader;
    this.sessionManager = options.sessionManager;
    this.settingsManager = options.settingsManager;
    this.state = {
      model: options.model ?? state.facts.model,
      thinkingLevel: options.thinkingLevel ?? askSync("GetActivity").thinkingLevel,
      systemPrompt: this.#loader.getSystemPrompt(),
      messages: this.sessionManager.buildSessionContext().messages,
    };
    /** @type {{state: object, beforeToolCall?: Function, hasQueuedMessages(): boolean}} */
    this.agent = { state: this.state, hasQueuedMessages: () => this.#queued.length > 0 };
    this.extensionRunner = {
      hasHandlers: (/** @type {string} */ type) => this.#handlers(type).length > 0,
      emit: (/** @type {any} */ event) => this.#tellExtensions(event),
    };
  }

  get messages() {
    return this.state.messages;
  }
  get model() {
    return this.state.model;
  }
  get thinkingLevel() {
    return this.state.thinkingLevel;
  }
  get systemPrompt() {
    return this.state.systemPrompt ?? askSync("GetSystemPrompt");
  }
  get isStreaming() {
    return Boolean(this.#run);
  }
  get sessionId() {
    return this.sessionManager.getSessionId();
  }
  get sessionFile() {
    return this.sessionManager.getSessionFile();
  }
  get sessionName() {
    return this.sessionManager.getSessionName();
  }

  /** @param {unknown} model It holds from the next prompt, as does the thinking level. */
  async setModel(model) {
    this.state.model = model;
  }
  /** @param {string} level */
  setThinkingLevel(level) {
    this.state.thinkingLevel = level;
  }
  /** @param {string} name */
  setSessionName(name) {
    this.sessionManager.appendSessionInfo(name);
  }

  /** @param {Function} listener */
  subscribe(listener) {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  async bindExtensions() {
    await this.#tellExtensions(this.#options.sessionStartEvent ?? { type: "session_start", reason: "startup" });
  }

  getSessionStats() {
    /** @type {any[]} */
    const usages = this.messages.flatMap((/** @type {any} */ message) => message.usage ?? []);
    const sum = (/** @type {(usage: any) => number} */ part) => usages.map(part).reduce((a, b) => a + (b ?? 0), 0);
    const kinds = ["input", "output", "cacheRead", "cacheWrite"];
    const tokens = Object.fromEntries(kinds.map((kind) => [kind, sum((usage) => usage[kind])]));
    const [used, contextWindow] = [usages.at(-1)?.totalTokens ?? 0, this.model?.contextWindow];
    return {
      sessionId: this.sessionId,
      totalMessages: this.messages.length,
      tokens: { ...tokens, total: sum((usage) => usage.totalTokens) },
      cost: sum((usage) => usage.cost?.total),
      contextUsage: contextWindow && { tokens: used, contextWindow, percent: (100 * used) / contextWindow },
    };
  }

  // Tools.

  /** @returns {any[]} One with `execute` runs here. The rest are the parent's. */
  getAllTools() {
    const { tools, excludeTools = [], noTools, customTools = [] } = this.#options;
    /** @type {import("./subagent_loader.cjs").Loaded[]} */
    const extensions = this.#loader.getExtensions().extensions;
    const others = extensions.find(({ path }) => path === PARENT)?.tools;
    const inherited = parentTools().filter(({ name }) =>
      BUILT_IN.includes(name) ? !noTools || tools : others?.has(name),
    );
    const inline = extensions.flatMap((one) => (one.path === PARENT ? [] : [...one.tools.values()]));
    const all = [...inherited, ...inline.map(({ definition }) => definition), ...customTools];
    const chosen = (/** @type {string} */ name) => (tools ? tools.includes(name) : noTools !== "all");
    const byName = new Map(all.map((tool) => [tool.name, tool]));
    return [...byName.values()].filter(({ name }) => chosen(name) && !excludeTools.includes(name));
  }

  #activeTools() {
    const { activeTools } = askSync("GetActivity");
    const usable = this.getAllTools().filter(({ name, execute }) => execute || activeTools.includes(name));
    return usable.filter(({ name }) => this.#active?.has(name) ?? true);
  }

  getActiveToolNames() {
    return this.#activeTools().map(({ name }) => name);
  }

  /** @param {string[]} names A tool that is switched off during a run is blocked for the rest of it. */
  setActiveToolsByName(names) {
    this.#active = new Set(names);
  }

  // Runs.

  /** @type {(text: string, options?: {images?: object[], streamingBehavior?: string}) => Promise<void>} */
  async prompt(text, { images, streamingBehavior } = {}) {
    if (this.#run && streamingBehavior) return this.queue(contentOf(text, images), streamingBehavior);
    if (this.#run) throw new Error("The subagent is working. Use steer() or followUp(), or wait for it.");
    const run = { stream: newStream(), started: false, controller: new AbortController(), ended: Promise.resolve() };
    this.#run = run;
    const work = this.#start(run, text, images).finally(() => {
      this.#run = undefined;
      // After the code that awaits the answer, since the agent may be idle from then on.
      if (run.started) setImmediate(() => tell("StreamClose", { stream: run.stream }));
    });
    run.ended = work.catch(() => {});
    await work;
    await this.#announce({ type: "agent_settled", aborted: run.controller.signal.aborted });
  }

  /** @type {(text: string, images?: object[]) => Promise<void>} */
  async steer(text, images) {
    this.queue(contentOf(text, images), "steer");
  }

  /** @type {(text: string, images?: object[]) => Promise<void>} */
  async followUp(text, images) {
    this.queue(contentOf(text, images), "followUp");
  }

  /** @type {(content: unknown, deliverAs: string) => void} */
  queue(content, deliverAs) {
    if (this.#run?.started) tell("SteerSubagent", { stream: this.#run.stream, content, deliverAs });
    else this.#queued.push({ content, deliverAs });
  }

  clearQueue() {
    this.#queued = [];
    return { steering: [], followUp: [] };
  }

  async abort() {
    const run = this.#run;
    run?.controller.abort();
    if (run?.started) tell("AbortSubagent", { stream: run.stream });
    await run?.ended;
  }

  dispose() {
    this.#listeners.clear();
    void this.abort();
  }

  /** @type {(run: any, text: string, images?: object[]) => Promise<void>} */
  async #start(run, text, images) {
    const { stream, controller } = run;
    const systemPrompt = await this.#systemPromptFor(text, images);
    if (controller.signal.aborted) return;
    const tools = this.#activeTools();
    await ask("RunSubagent", {
      stream,
      prompt: contentOf(text, images),
      history: this.messages,
      systemPrompt,
      instructions: this.#loader.getAppendSystemPrompt().join("\n\n"),
      model: this.model && `${this.model.provider}/${this.model.id}`,
      thinkingLevel: this.thinkingLevel,
      tools: tools.filter((tool) => !tool.execute).map(({ name }) => name),
      ownTools: tools.filter((tool) => tool.execute).map(toolSpec),
      guards: true,
    });
    run.started = true;
    for (const { content, deliverAs } of this.#queued.splice(0)) this.queue(content, deliverAs);
    if (controller.signal.aborted) tell("AbortSubagent", { stream });
    await this.#follow(stream, controller);
  }

  /** @type {(stream: number, controller: AbortController) => Promise<void>} */
  async #follow(stream, controller) {
    const first = this.messages.length;
    /** @type {any[]} */
    const blocks = [];
    /** @type {any} */
    let opened;
    for (;;) {
      for (const item of JSON.parse(Buffer.from(await ask("StreamRead", { stream })).toString())) {
        if (item.type === "end") {
          controller.abort();
          // As in Pi, a failure of the model's is told by its last reply, and any other by an error.
          const last = this.messages.slice(first).findLast((/** @type {any} */ one) => one.role === "assistant");
          if (item.failure && !["error", "aborted"].includes(last?.stopReason)) throw new Error(item.failure);
          return;
        }
        if (item.type === "question") {
          void this.#answer(stream, item, controller);
          continue;
        }
        if (item.type === "message_start") opened = item.message;
        if (item.type === "message_update") fill(blocks, Object.assign(item, { message: { ...opened } }));
        if (item.type === "message_end") {
          this.messages.push(item.message);
          this.sessionManager.appendMessage(item.message);
        }
        await this.#announce(item);
      }
    }
  }

  /** @type {(stream: number, question: any, controller: AbortController) => Promise<void>} */
  async #answer(stream, { number, kind, toolCallId, toolName, input }, controller) {
    const ctx = this.#context(controller);
    try {
      const answer =
        kind === "guard"
          ? { block: await this.#objection(toolCallId, toolName, input, ctx) }
          : { result: await this.#runTool(toolCallId, toolName, input, ctx) };
      tell("AnswerSubagent", { stream, number, ...answer });
    } catch (error) {
      const block = `The call failed in the subagent's extension: ${error}`.slice(0, 2000);
      tell("AnswerSubagent", { stream, number, block });
    }
  }

  /** @type {(toolCallId: string, name: string, input: object, ctx: any) => Promise<object>} */
  #runTool(toolCallId, name, input, ctx) {
    const tool = this.getAllTools().find((tool) => tool.name === name);
    return require("./tools.cjs").runTool(tool, { name, toolCallId, arguments: input }, ctx);
  }

  /** @type {(toolCallId: string, toolName: string, input: object, ctx: any) => Promise<string | undefined>} */
  async #objection(toolCallId, toolName, input, ctx) {
    if (this.#active && !this.#active.has(toolName)) return `Tool ${toolName} is switched off.`;
    const before = JSON.stringify(input);
    const toolCall = { type: "toolCall", id: toolCallId, name: toolName, arguments: input };
    const event = { type: "tool_call", toolCallId, toolName, input };
    const guards = [
      () => this.agent.beforeToolCall?.({ toolCall, args: input }, ctx.signal),
      ...this.#handlers("tool_call").map((guard) => () => guard(event, ctx)),
    ];
    for (const guard of guards) {
      const verdict = await guard();
      if (verdict?.block) return verdict.reason || "The subagent's extension blocked this call.";
    }
    if (JSON.stringify(input) !== before) throw notSupported("Changing a subagent's tool call", "block it instead");
  }

  // Inline extensions.

  /** @type {(type: string) => Function[]} */
  #handlers(type) {
    const { extensions } = this.#loader.getExtensions();
    return extensions.flatMap((/** @type {any} */ { handlers }) => handlers.get(type) ?? []).filter(Boolean);
  }

  #context(controller = this.#run?.controller ?? new AbortController()) {
    const own = {
      sessionManager: this.sessionManager,
      model: this.model,
      thinkingLevel: this.thinkingLevel,
      hasUI: false,
      mode: "print",
      isIdle: () => !this.#run,
      getSystemPrompt: () => this.systemPrompt,
      abort: () => void this.abort(),
    };
    return Object.defineProperties(makeContext(controller), Object.getOwnPropertyDescriptors(own));
  }

  /** @type {(prompt: string, images?: object[]) => Promise<string | undefined>} */
  async #systemPromptFor(prompt, images) {
    for (const type of NEVER_ASKED.filter((type) => this.#handlers(type).length))
      withoutEffect(`pi.on("${type}") inside a subagent`, "only installed extensions get that event", "warning");
    let systemPrompt = this.state.systemPrompt;
    for (const handler of this.#handlers("before_agent_start")) {
      const systemPromptOptions = { cwd: state.load.cwd, contextFiles: [], skills: [], sections: {} };
      const event = { type: "before_agent_start", prompt, images, systemPromptOptions };
      const result = await handler({ ...event, systemPrompt: systemPrompt ?? this.systemPrompt }, this.#context());
      systemPrompt = result?.systemPrompt ?? systemPrompt;
    }
    return systemPrompt;
  }

  /** @param {{type: string, [field: string]: unknown}} event */
  async #tellExtensions(event) {
    for (const handler of this.#handlers(event.type)) {
      try {
        await handler(event, this.#context());
      } catch (error) {
        report(`a subagent's ${event.type}`, error);
      }
    }
  }

  /** @param {{type: string, [field: string]: unknown}} event */
  async #announce(event) {
    await this.#tellExtensions(event);
    for (const listener of [...this.#listeners]) listener(event);
  }
}

/** @type {(options?: any) => Promise<{session: AgentSession, extensionsResult: object}>} */
async function createAgentSession(options = {}) {
  const { cwd } = state.load;
  if (options.cwd && require("node:path").resolve(options.cwd) !== cwd)
    throw notSupported("A subagent in another folder", "it works in the project, under the agent's tool jail");
  const resourceLoader = options.resourceLoader ?? new DefaultResourceLoader();
  if (!options.resourceLoader) await resourceLoader.reload();
  const sessionManager = options.sessionManager ?? library("agent").SessionManager.inMemory(cwd);
  const session = new AgentSession({ ...options, resourceLoader, sessionManager });
  const extensionsResult = resourceLoader.getExtensions();
  extensionsResult.runtime.session = session;
  return { session, extensionsResult };
}

/** The user's models, by the names that Pi's model resolver calls. It holds no key. */
const modelRuntime = {
  getModels: modelRegistry.getAll,
  getModel: modelRegistry.find,
  getAvailable: async () => modelRegistry.getAvailable(),
  getAvailableSnapshot: modelRegistry.getAvailable,
  hasConfiguredAuth: (/** @type {string} */ name) =>
    modelRegistry.getAvailable().some((/** @type {any} */ { provider }) => provider === name),
  getRegisteredProviderIds: () => [],
  registerProvider: modelRegistry.registerProvider,
};

module.exports = { createAgentSession, modelRuntime };
