"""/login and /logout. A key is typed only into a hidden field, and goes only to auth.json."""

from functools import partial

from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_core.providers import catalog
from pi_core.providers.credentials import as_literal
from pi_core.providers.matching import find_provider
from pi_core.providers.remote import NO_SUBSCRIPTIONS, RemoteProvider
from pi_core.text import one_line
from pi_core.ui import Dialog

_SUBSCRIPTION = "A subscription, such as Claude Pro or Max, ChatGPT or Copilot"
_USE_A_KEY = f"{NO_SUBSCRIPTIONS} Make an API key in your provider's console, and run /login again."
_MAX_KEY_LENGTH = 16_384


def register(agent: Agent) -> None:
    agent.commands.add("login", "Store a provider's API key", partial(_login, agent))
    agent.commands.add("logout", "Remove a stored API key", partial(_logout, agent), destructive=r"\S")


async def _login(agent: Agent, typed: str) -> None:
    if not agent.ui.has_ui:
        raise UserError("/login asks for the key, so run it in the terminal session. A script can set a variable.")
    providers = {name: one for name, one in agent.models.key_holders.items() if one.takes_key}
    if typed.strip().lower() in catalog.SUBSCRIPTIONS:
        raise UserError(_USE_A_KEY)
    provider = _named(providers, typed, "login") if typed.strip() else await _pick(agent, "Log in to", providers, True)
    if not provider or (provider.has_subscription and not await _may_replace_subscription(agent, provider)):
        return
    path = agent.agent_dir / "auth.json"
    answer = await agent.ui.ask(
        None, Dialog("input", f"API key for {provider.name}", f"It is kept in {path}.", secret=True)
    )
    if not isinstance(answer, str) or not answer.strip():
        return
    await agent.models.store_key(provider.name, as_literal(_checked(answer)))
    agent.ui.notify(None, f"Stored the key for {provider.name}.")
    if agent.model:
        if agent.model.provider != provider.name:
            agent.ui.notify(None, f"To use it: /model {provider.name}/")
        return
    model = agent.models.recover() or agent.models.resolve(None, provider.name)[0]
    await agent.set_model(model)
    agent.ui.notify(None, f"Model: {model.provider}/{model.id}. Change it with /model.")


async def _logout(agent: Agent, typed: str) -> None:
    providers = {name: one for name, one in agent.models.key_holders.items() if one.stored_key}
    if not providers:
        raise UserError("No API key is stored. Keys in variables and in models.json are yours to remove.")
    provider = _named(providers, typed, "logout") if typed.strip() else await _pick(agent, "Log out of", providers)
    if provider:
        await agent.models.store_key(provider.name, None)
        still = "" if provider.key_problem() else " It still works, through a variable, models.json or --api-key."
        agent.ui.notify(None, f"Removed the stored key for {provider.name}.{still}")


def _named(providers: dict[str, RemoteProvider], typed: str, command: str) -> RemoteProvider:
    if found := find_provider(providers, typed):
        return providers[found.name]
    # What was typed may be a key, so it is not repeated.
    raise UserError(f"Write /{command} alone, or with a provider and never a key: {', '.join(providers)}.")


async def _pick(
    agent: Agent, title: str, providers: dict[str, RemoteProvider], offer_subscription: bool = False
) -> RemoteProvider | None:
    labelled = {_label(provider): provider for provider in providers.values()}
    options = (*labelled, _SUBSCRIPTION) if offer_subscription else tuple(labelled)
    answer = await agent.ui.ask(None, Dialog("select", title, options=options))
    if answer == _SUBSCRIPTION:
        raise UserError(_USE_A_KEY)
    return labelled.get(str(answer))


def _label(provider: RemoteProvider) -> str:
    builtin = catalog.builtins().get(provider.name)
    title = f"{builtin.title} ({provider.name})" if builtin else one_line(provider.name)
    return f"{title}, key stored" if provider.stored_key else title


async def _may_replace_subscription(agent: Agent, provider: RemoteProvider) -> bool:
    message = f"{NO_SUBSCRIPTIONS} A key takes its place in auth.json, so Pi would use the key too."
    return await agent.ui.ask(None, Dialog("confirm", f"Replace Pi's sign-in for {provider.name}?", message)) is True


def _checked(answer: str) -> str:
    key = answer.strip().strip("\"'")
    if key.startswith("sk-ant-oat"):
        raise UserError(f"That is a subscription's token. {_USE_A_KEY}")
    if not (key and key.isascii() and key.isprintable()) or " " in key or len(key) > _MAX_KEY_LENGTH:
        raise UserError(
            "That is no API key: it holds a space or a character outside ASCII, or is too long. Copy it again."
        )
    return key
