"""The rules of the request table: what a request needs, where that depends on what it says. No rule acts."""

from collections.abc import Iterator

from pi_core.errors import UserError
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.wire import requests as r


def registration(request: r.Register, caller: Caller, roster: Roster) -> Iterator[Need]:
    for tool in request.tools:
        yield Need("tools", f"adding the tool {tool.name}", True, ("tool", tool.name))
        if roster.replaces_tool(caller, tool.name):
            yield Need("rewrite", f"replacing the tool {tool.name}", True, ("tool", tool.name))
    for topic in () if _uses_bus_inside(caller) else request.topics:
        yield listening(topic)
    for part in request.editing:
        what = "replacing the editor" if part == "keys" else "making suggestions for what you type"
        # Both read the draft, and an editor also decides what it says.
        for permission in ("control", "steer") if part == "keys" else ("control",):
            yield Need(permission, what, True, ("editing", part))
    for provider in request.providers:
        what, key = f"adding the provider {provider.name}", ("provider", provider.name)
        urls = [provider.base_url, *(str(model["baseUrl"]) for model in provider.models if "baseUrl" in model)]
        # One that answers by itself writes the replies and their tool calls. Its own requests need `net:`.
        for permission in ("steer", "rewrite") if provider.streams else (f"endpoint:{url}" for url in urls):
            yield Need(permission, what, True, key)


def listening(topic: str) -> Need:
    return Need(f"bus:{topic}", f"listening to {topic}", True, ("topic", topic))


def publishing(request: r.Publish, caller: Caller, roster: Roster) -> Iterator[Need]:
    if not _uses_bus_inside(caller) or any(other is not caller for other in roster.listeners(request.topic)):
        yield Need(f"bus:{request.topic}", f"sending on {request.topic}", lasting=True)


def _uses_bus_inside(caller: Caller) -> bool:
    """Pi's packages talk to themselves on the bus. They need a topic only once a message crosses to another."""
    return caller.plan.asks and caller.plan.language == "typescript"


def message(request: r.SendMessage, caller: Caller, roster: Roster) -> Iterator[Need]:
    yield Need("steer", "SendMessage")
    if request.trigger_turn and request.deliver_as != "nextTurn":
        yield Need("control", "starting a run")


def compaction(request: r.Compact, caller: Caller, roster: Roster) -> Iterator[Need]:
    yield Need("control", "Compact")
    if request.custom_instructions:
        yield Need("steer", "giving instructions for the summary")


def subagent(request: r.RunSubagent, caller: Caller, roster: Roster) -> Iterator[Need]:
    yield Need("model", "running a subagent")
    if request.tools is None or request.tools:
        yield Need("rewrite", "having a subagent call the agent's tools")
    for tool in request.own_tools:
        yield Need("tools", f"giving a subagent the tool {tool.name}")
        if roster.replaces_tool(caller, tool.name):
            yield Need("rewrite", f"replacing a subagent's tool {tool.name}")


def program(request: r.Command, caller: Caller, roster: Roster) -> Iterator[Need]:
    name = request.program
    need = Need(f"run:{name}", f"running {name}")
    # Packages try one program after another, and a yes to one that is not there would give nothing.
    if "/" not in name and caller.grants.would_ask(need):
        import shutil

        if "\0" in name or not shutil.which(name, path=caller.variables.value("PATH")):
            raise UserError(f"Cannot run {name}: it is not on PATH.")
    yield need


def http(request: r.HttpOpen, caller: Caller, roster: Roster) -> Iterator[Need]:
    from pi_sandbox.host.brokers.http_checks import needs
    from pi_sandbox.host.brokers.http_secrets import names_in

    for header, value in request.headers:
        for name in names_in(header, value):
            caller.variables.check_secret(name)
    return needs(request, caller.grants.held)


def look_up(request: r.LookUp, caller: Caller, roster: Roster) -> Iterator[Need]:
    from pi_sandbox.host.brokers.http_checks import look_up_needs

    return look_up_needs(request.host, caller.grants.held)


def variable(request: r.GetEnv, caller: Caller, roster: Roster) -> Iterator[Need]:
    if caller.variables.is_withheld(request.name):
        yield Need(f"env:{request.name}", f"reading the variable {request.name}", lasting=True)
