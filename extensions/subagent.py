# /// script
# [tool.pi]
# permissions = ["tools", "model", "rewrite"]
# ///
"""Gives the model a `subagent` tool, which hands tasks to child agents that work side by side.

Each child starts with an empty conversation, has the agent's tools and guards, and returns only its answer.
"""

import asyncio

from pi_sandbox import ExtensionAPI, SubagentEvent, ToolContext, ToolError, ToolExecutionStartEvent, TurnStartEvent

MAX_TASKS, AT_ONCE = 16, 4
READING_TOOLS = ("read", "grep", "find", "ls")
INSTRUCTIONS = (
    "You are a subagent: another agent has handed you one task, and nobody can answer your questions. "
    "Only your last message is passed on, so put all that you found or changed in it."
)


def brief(text: object) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= 50 else f"{line[:49]}…"


class Progress:
    """A line for each task, shown under the tool's call."""

    def __init__(self, ctx: ToolContext, tasks: list[str]) -> None:
        self.ctx, self.tasks, self.states = ctx, tasks, ["waiting"] * len(tasks)

    def set(self, number: int, state: str) -> None:
        self.states[number] = state
        lines = (f"{n + 1}. {brief(task)}: {self.states[n]}" for n, task in enumerate(self.tasks))
        self.ctx.update("\n".join(lines))

    def hear(self, number: int, event: SubagentEvent) -> None:
        if isinstance(event, TurnStartEvent):
            self.set(number, "thinking")
        elif isinstance(event, ToolExecutionStartEvent):
            self.set(number, f"{event.tool_name} {brief(next(iter(event.args.values()), ''))}")


def setup(pi: ExtensionAPI) -> None:
    @pi.tool
    async def subagent(ctx: ToolContext, tasks: list[str], read_only: bool = False) -> str:
        """Hand tasks to subagents that work side by side, and get their answers. Use it for searches and other
        work whose details you need not see. A subagent knows nothing of this conversation, so each task must say
        all that it needs. Tasks that change files must not share any. With read_only they have no bash, only
        those of read, grep, find and ls that you have: if that is just read, name the files."""
        if not 1 <= len(tasks) <= MAX_TASKS or not all(task.strip() for task in tasks):
            raise ToolError(f"Give 1 to {MAX_TASKS} tasks, none of them empty.")
        progress, slots, failures = Progress(ctx, tasks), asyncio.Semaphore(AT_ONCE), []

        async def work(number: int) -> str:
            async with slots:
                try:
                    result = await ctx.run_subagent(
                        tasks[number],
                        instructions=INSTRUCTIONS,
                        tools=READING_TOOLS if read_only else None,
                        on_event=lambda event: progress.hear(number, event),
                    )
                except (RuntimeError, PermissionError) as error:
                    failures.append(error)
                    progress.set(number, "failed")
                    return str(error)
            progress.set(number, "done")
            return result.text or "(no answer)"

        answers = await asyncio.gather(*map(work, range(len(tasks))))
        report = "\n\n".join(f"## Task {number}\n{answer}" for number, answer in enumerate(answers, 1))
        if len(failures) == len(tasks):
            raise ToolError(report)
        return report
