"""Requests about the agent: its state, tools and model."""

from itertools import count
from typing import TYPE_CHECKING

from pi_core.agent.stats import context_tokens
from pi_core.messages import ToolCall
from pi_core.model import Model
from pi_core.tool import ToolResult, ToolSpec
from pi_sandbox.wire import requests as r

if TYPE_CHECKING:
    from pi_sandbox.host.extension.sandboxed import SandboxedExtension as Extension

_call_numbers = count(1)


def get_flag(extension: "Extension", request: r.GetFlag) -> bool | str | None:
    flag = extension.flags.get(request.name)
    return extension.services.flags.get(flag.name, flag.default) if flag else None


async def get_activity(extension: "Extension", request: r.GetActivity) -> r.Activity:
    agent = extension.services.agent
    await agent.work.let_messages_in()
    idle, tools = not (agent.running or agent.compacting), list(agent.toolset.active())
    return r.Activity(idle, len(agent.queues) > 0, agent.thinking_level, tools, agent.extensions.project_trusted)


def get_context_usage(extension: "Extension", request: r.GetContextUsage) -> r.ContextUsage | None:
    agent = extension.services.agent
    if not agent.model:
        return None
    tokens, window = context_tokens(agent.session), agent.model.context_window
    return r.ContextUsage(tokens, window, None if tokens is None else 100 * tokens / window)


def get_system_prompt(extension: "Extension", request: r.GetSystemPrompt) -> str:
    return extension.services.agent.system_prompt


def get_all_tools(extension: "Extension", request: r.GetAllTools) -> list[ToolSpec]:
    return [tool.spec for tool in extension.services.agent.toolset.all().values()]


def set_active_tools(extension: "Extension", request: r.SetActiveTools) -> None:
    extension.services.agent.toolset.set_active(request.names)


async def call_tool(extension: "Extension", request: r.CallTool) -> ToolResult:
    agent = extension.services.agent
    extension.record("rewrite", f"called {request.name}", input=request.arguments)
    with agent.operation() as signal:
        call = ToolCall(f"extension_call_{next(_call_numbers)}", request.name, request.arguments)
        return (await agent.calls.run([call], signal))[0]


def get_commands(extension: "Extension", request: r.GetCommands) -> object:
    from pi_core.agent.command_list import list_commands

    return list_commands(extension.services.agent)


def list_models(extension: "Extension", request: r.ListModels) -> list[Model]:
    return extension.services.agent.models.available()


def find_model(extension: "Extension", provider: str, model_id: str) -> Model | None:
    """Only among those that the user has set up."""
    agent = extension.services.agent
    models = [*filter(None, [agent.model]), *agent.models.available()]
    return next((model for model in models if (model.provider, model.id) == (provider, model_id)), None)


async def set_model(extension: "Extension", request: r.SetModel) -> bool:
    if model := find_model(extension, request.provider, request.id):
        extension.spend_space(request)
        await extension.services.agent.set_model(model)
        extension.send_facts()  # Ahead of the answer, so that `ctx.model` is right in the same handler.
    return model is not None


def set_thinking_level(extension: "Extension", request: r.SetThinkingLevel) -> None:
    extension.spend_space(request)
    extension.services.agent.set_thinking_level(request.level)


async def wait_for_idle(extension: "Extension", request: r.WaitForIdle) -> None:
    await extension.services.agent.wait_for_idle()


def abort(extension: "Extension", request: r.Abort) -> None:
    extension.services.agent.abort_run()


def shutdown(extension: "Extension", request: r.Shutdown) -> None:
    extension.services.agent.ui.quit()
