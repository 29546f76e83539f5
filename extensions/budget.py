# /// script
# [tool.pi]
# permissions = []
# on_failure = "stop"
# ///
"""Stops requests to the model once a session has used its tokens or dollars. /budget shows or changes the limits.

A request's cost is known only afterwards, so the last one can pass the limit. A dollar limit that the user set
refuses a model whose price is unknown. Each session has a budget of its own.
"""

import math

from pi_sandbox import (
    BeforeProviderHeadersEvent,
    ExtensionAPI,
    ExtensionContext,
    MessageEndEvent,
    ToolCallEvent,
    ToolCallReturn,
    ToolError,
    Usage,
)

DEFAULTS = {"tokens": "20000000", "dollars": "10"}


def amount(text: str) -> float | None:
    try:
        return number if 0 <= (number := float(text)) < math.inf else None
    except ValueError:
        return None


class Meter:
    def __init__(self, pi: ExtensionAPI) -> None:
        self.pi = pi
        self.spent = dict.fromkeys(DEFAULTS, 0.0)
        self.limits: dict[str, float | None] = dict.fromkeys(DEFAULTS)
        self.dollars_were_set = self.unpriced = False

    async def recount(self, event: object, ctx: ExtensionContext) -> None:
        """From the whole session, so that other branches, summaries and extensions' own requests count."""
        flags = {unit: await self.pi.get_flag(f"budget-{unit}") for unit in DEFAULTS}
        self.limits = {unit: amount(DEFAULTS[unit] if flag is None else str(flag)) for unit, flag in flags.items()}
        self.dollars_were_set, self.unpriced = flags["dollars"] is not None, False
        entries = await ctx.session_manager.get_entries()
        self.spent = dict.fromkeys(DEFAULTS, 0.0)
        for entry in entries:
            if entry.type == "custom" and entry.custom_type == "budget":
                self.limits.update(entry.data)
                self.dollars_were_set |= "dollars" in entry.data
            self.add(getattr(entry.message if entry.type == "message" else entry, "usage", None))
        ctx.ui.set_status("budget", self.summary())

    def add(self, usage: Usage | None) -> None:
        if usage:
            self.spent["tokens"] += usage.total_tokens
            self.spent["dollars"] += usage.cost.total
            self.unpriced |= bool(usage.cost.unknown)

    def summary(self) -> str:
        spent, limits = self.spent, self.limits
        tokens = f"{spent['tokens']:,.0f} of {limits['tokens'] or 0:,.0f} tokens"
        unknown = " and an unknown sum" if self.unpriced else ""
        return f"{tokens}, ${spent['dollars']:.2f}{unknown} of ${limits['dollars'] or 0:.2f}"

    def objection(self) -> str | None:
        for unit, limit in self.limits.items():
            if limit is None:
                return f"--budget-{unit} must be a plain number, such as {DEFAULTS[unit]}"
            if self.spent[unit] >= limit:
                return f"The budget is used up: {self.summary()}. The user can raise it with /budget {unit} NUMBER"
        return None


def setup(pi: ExtensionAPI) -> None:
    meter = Meter(pi)
    for unit, default in DEFAULTS.items():
        pi.register_flag(f"budget-{unit}", type="string", description=f"The most {unit} a session ({default})")
    pi.on("session_start", meter.recount)
    pi.on("agent_start", meter.recount)
    pi.on("session_compact", meter.recount)

    @pi.on("message_end")
    def count(event: MessageEndEvent, ctx: ExtensionContext) -> None:
        if event.message.role == "assistant" or event.message.role == "toolResult":
            meter.add(event.message.usage)
            ctx.ui.set_status("budget", meter.summary())

    @pi.on("before_provider_headers")
    def stop_requests(event: BeforeProviderHeadersEvent, ctx: ExtensionContext) -> None:
        # Under on_failure = "stop" this fails the request, as a crash here would. `ctx.abort` would need `control`.
        if objection := meter.objection():
            raise ToolError(objection)
        if ctx.model and ctx.model.cost.unknown:
            problem = f'The price of {ctx.model.id} is unknown. Give it a "cost" in models.json'
            if meter.dollars_were_set:
                raise ToolError(f"The dollar limit cannot be kept. {problem}, or choose another model.")
            if not meter.unpriced:
                ctx.ui.notify(f"{problem}. Until then only the token limit holds.", "warning")

    @pi.on("tool_call")
    def stop_tools(event: ToolCallEvent, ctx: ExtensionContext) -> ToolCallReturn:
        objection = meter.objection()
        return {"block": True, "reason": objection} if objection else None

    @pi.command("budget", completions=lambda prefix: [unit for unit in DEFAULTS if unit.startswith(prefix)])
    async def budget(args: str, ctx: ExtensionContext) -> None:
        """Show this session's budget, or set it: /budget tokens NUMBER, /budget dollars NUMBER"""
        match args.split():
            case []:
                pass
            case [unit, number] if unit in DEFAULTS and amount(number) is not None:
                pi.append_entry("budget", {unit: amount(number)})
            case _:
                return ctx.ui.notify("Write /budget tokens 500000 or /budget dollars 2.50.", "error")
        await meter.recount(None, ctx)
        ctx.ui.notify(meter.summary())
