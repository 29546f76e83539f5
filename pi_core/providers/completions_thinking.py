"""How each kind of Chat Completions server is asked to think."""

from typing import Any

from pi_core.model import ModelRequest
from pi_core.providers.dialect import Json
from pi_core.providers.route import Route
from pi_core.providers.thinking import budget


def thinking_fields(request: ModelRequest, route: Route, max_tokens: int) -> Json:
    compat, tokens = route.compat, budget(request, max_tokens)
    fields = _switch(route, request.thinking_level != "off", route.effort(request.thinking_level), tokens)
    usual = "thinking_token_budget" if compat.get("supportsThinkingTokenBudget") else None
    name = compat.get("thinkingTokenBudgetField", usual)
    return fields | {name: tokens} if name and tokens else fields


def _switch(route: Route, on: bool, effort: str | None, tokens: int) -> Json:
    compat = route.compat
    usual = {"reasoning_effort": effort} if effort and compat.get("supportsReasoningEffort", True) else {}
    if_on = usual if on else {}
    variables = {"thinking.enabled": on, "thinking.budget": tokens or None, "thinking.effort": effort}
    match compat.get("thinkingFormat"):
        case "openrouter":
            return {"reasoning": {"effort": effort or "none"}}
        case "deepseek" | "ant-ling":
            return {"thinking": {"type": "enabled" if on else "disabled"}, **if_on}
        case "zai":
            return {"thinking": {"type": "enabled", "clear_thinking": False} if on else {"type": "disabled"}, **if_on}
        case "together":
            return {"reasoning": {"enabled": on}, **if_on}
        case "qwen":
            return {"enable_thinking": on, **if_on}
        case "string-thinking":
            return {"thinking": effort or "none"}
        case "qwen-chat-template":
            return {"chat_template_kwargs": {"enable_thinking": on, "preserve_thinking": True}}
        case "chat-template":
            return _template("chat_template_kwargs", compat.get("chatTemplateKwargs", {}), variables, on)
        case "baseten":
            return _template("chat_template_args", compat.get("chatTemplateArgs", {}), variables, on) | usual
    return usual


def _template(field: str, settings: Json, variables: dict[str, Any], on: bool) -> Json:
    """A setting is a plain value, or {"$var": NAME}, which is left out when it has no value."""
    values = {}
    for name, setting in settings.items():
        if not isinstance(setting, dict):
            values[name] = setting
        elif (on or not setting.get("omitWhenOff")) and (value := variables.get(str(setting.get("$var")))) is not None:
            values[name] = value
    return {field: values} if values else {}
