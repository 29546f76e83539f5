# /// script
# [tool.pi]
# permissions = ["steer", "tools"]
# on_failure = "stop"
# ///
"""/plan, Ctrl+Alt+P or --plan: the model may read and search, but change nothing, until you switch it off.

There is no shell in plan mode, since no list of harmless commands holds. It trusts a tool by its name.
"""

from msgspec.structs import replace

from pi_sandbox import (
    BeforeAgentStartEvent,
    BeforeAgentStartReturn,
    ExtensionAPI,
    ExtensionContext,
    MessageEndEvent,
    MessageEndReturn,
    SessionStartEvent,
    TextContent,
    ToolCallEvent,
    ToolCallReturn,
)

READING_TOOLS = ("read", "grep", "find", "ls", "todo")
INSTRUCTIONS = (
    "Plan mode is on: you can read and search, but not change files or run commands. Study the task, then reply with "
    "a numbered plan that names the files to change and how to test the result. The user will switch plan mode off."
)
REFUSAL = "Plan mode is on, so {} cannot be used. Reply with a plan; the user leaves the mode with /plan."


class PlanMode:
    def __init__(self, pi: ExtensionAPI) -> None:
        self.pi = pi
        # On until the session says otherwise, so that a failure to read it lets nothing through.
        self.on = True
        self.usual_tools: list[str] = []

    async def restore(self, event: SessionStartEvent, ctx: ExtensionContext) -> None:
        """From all entries, not the branch: moving in the tree does not end the mode."""
        entries = await ctx.session_manager.get_entries()
        saved = [entry.data for entry in entries if entry.type == "custom" and entry.custom_type == "plan_mode"]
        flagged = await self.pi.get_flag("plan") is True
        self.on, self.usual_tools = (saved[-1]["on"], saved[-1]["usual_tools"]) if saved else (False, [])
        if flagged and not self.on and (event.reason == "startup" or not saved):
            await self.toggle(ctx)
        elif self.on:
            self.show(ctx)

    async def toggle(self, ctx: ExtensionContext) -> None:
        if not self.on:
            self.usual_tools = await self.pi.get_active_tools()
        self.on = not self.on
        self.pi.append_entry("plan_mode", {"on": self.on, "usual_tools": self.usual_tools})
        self.show(ctx)

    def show(self, ctx: ExtensionContext) -> None:
        self.pi.set_active_tools(READING_TOOLS if self.on else self.usual_tools)
        ctx.ui.set_status("plan", "plan mode" if self.on else None)


def setup(pi: ExtensionAPI) -> None:
    mode = PlanMode(pi)
    pi.register_flag("plan", description="Start in plan mode")
    pi.on("session_start", mode.restore)
    pi.shortcut("ctrl+alt+p", description="Switch plan mode on or off")(mode.toggle)

    @pi.command("plan")
    async def plan(args: str, ctx: ExtensionContext) -> None:
        """Switch plan mode on or off"""
        await mode.toggle(ctx)
        ctx.ui.notify(f"Plan mode is {'on' if mode.on else 'off'}.")

    @pi.on("before_agent_start")
    def instruct(event: BeforeAgentStartEvent, ctx: ExtensionContext) -> BeforeAgentStartReturn:
        return {"system_prompt": f"{event.system_prompt}\n\n{INSTRUCTIONS}"} if mode.on else None

    # Hiding a tool is not enough: another extension can offer it again.
    @pi.on("tool_call")
    def guard(event: ToolCallEvent, ctx: ExtensionContext) -> ToolCallReturn:
        if mode.on and event.tool_name not in READING_TOOLS:
            return {"block": True, "reason": REFUSAL.format(event.tool_name)}
        return None

    # A call of a hidden tool reaches no guard, and the agent answers that the tool does not exist.
    @pi.on("message_end")
    def explain(event: MessageEndEvent, ctx: ExtensionContext) -> MessageEndReturn:
        message = event.message
        if not (mode.on and message.role == "toolResult" and message.tool_name not in READING_TOOLS):
            return None
        # A call that began before the mode did keeps its result.
        if message.content != [TextContent(f"Tool {message.tool_name} not found")]:
            return None
        return {"message": replace(message, content=[TextContent(REFUSAL.format(message.tool_name))])}
