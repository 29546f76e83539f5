"""Puts an agent and its sandbox together. The command line and the library both come through here."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import sniffio
from msgspec import Struct, field
from msgspec.structs import replace

from pi_core.agent.agent import Agent
from pi_core.agent.conversation import Conversation
from pi_core.agent.project import Project
from pi_core.agent.toolset import ToolChoice
from pi_core.errors import UserError
from pi_core.frontends import login
from pi_core.model import ThinkingLevel
from pi_core.net.proxy import with_proxy_setting
from pi_core.providers.choice import Asked, choose_model
from pi_core.providers.models import Models
from pi_core.resources.loader import ResourceOptions
from pi_core.sessions.entries import CustomMessageEntry
from pi_core.sessions.store import choose_session, sessions_folder
from pi_core.settings import Settings, load_settings
from pi_core.ui import Ui
from pi_sandbox.host.changes import Changes
from pi_sandbox.host.gates import Gates
from pi_sandbox.host.network.outside import Outside
from pi_sandbox.host.providers import ExtensionProviders
from pi_sandbox.host.services import Services
from pi_sandbox.host.supervisor import FlagReader, Supervisor
from pi_sandbox.host.toolbox.tools import Toolbox
from pi_sandbox.host.watchdog import Watchdog
from pi_sandbox.kernel.paths import absolute, entries, overlap
from pi_sandbox.launcher.client import Zygote
from pi_sandbox.packages import catalog, programs
from pi_sandbox.places import Places
from pi_sandbox.removal import remove_tree
from pi_sandbox.trust.admission import Admission, AdmissionOptions
from pi_sandbox.trust.audit import Audit
from pi_sandbox.trust.policy import ToolAccess, load_policy


class SessionChoice(Struct, kw_only=True):
    save: bool = True
    folder: str | None = None
    session: str | None = None
    fork: str | None = None
    session_id: str | None = None
    latest: bool = False


class Config(Struct, kw_only=True):
    places: Places
    model: str | None = None
    provider: str | None = None
    api_key: str | None = None
    # Patterns for the models to cycle through, in place of the settings'.
    models: list[str] | None = None
    thinking: ThinkingLevel | None = None
    tool_access: ToolAccess | None = None
    # Allowances for the tools in this run, as KIND:VALUE.
    allow: list[str] = []
    unconfined: bool = False
    trace: bool = False
    read_flags: FlagReader | None = None
    tools: ToolChoice = field(default_factory=ToolChoice)
    session: SessionChoice = field(default_factory=SessionChoice)
    admission: AdmissionOptions = field(default_factory=AdmissionOptions)
    resources: ResourceOptions = field(default_factory=ResourceOptions)


@asynccontextmanager
async def assemble(
    config: Config, make_ui: Callable[[str], Ui], zygote: Zygote
) -> AsyncIterator[tuple[Agent, Supervisor]]:
    """An agent whose session is yet to start. `make_ui` is given the tool access level. Raises UserError."""
    places, environ = config.places, dict(os.environ)
    async with _plain_errors() as stack:
        stack.callback(zygote.close)
        # As anyio.run does. Pipes and keys are handled in plain callbacks, where anyio could not tell its backend.
        library = sniffio.current_async_library_cvar
        stack.callback(library.set, library.get())
        library.set("asyncio")
        policy = load_policy()
        if config.unconfined:
            policy.check_unconfined()
        access = policy.tool_access(config.tool_access)
        settings = load_settings(places.agent_dir, None)
        named = _named_session_folders(config, settings)
        folders = (os.path.realpath(absolute(name, places.project)) for name in named)
        places = replace(places, sessions=tuple(map(Path, folders)))
        # A key's command must not be found in the project, such as in its activated virtualenv.
        outside = with_proxy_setting(programs.environment(places), settings.http_proxy)
        models = Models(places.agent_dir, outside, config.api_key)
        audit, ui = Audit(places, models.secrets), make_ui(access)
        stack.callback(audit.close)
        folder = _sessions_folder(config, named)
        chosen = config.session
        session = choose_session(
            places.project,
            places.agent_dir,
            folder,
            session=chosen.session,
            fork=chosen.fork,
            session_id=chosen.session_id,
            latest=chosen.latest,
        )
        stack.callback(session.close)
        asked = Asked(config.model, config.provider, config.models, config.thinking)
        choose = partial(choose_model, models, asked, settings, session, ui)
        try:
            (model, level), choose_later = choose(), None
        except UserError:
            if not _may_name_an_extension(config, models):
                raise
            model, level, choose_later = None, "medium", choose
        models.load_certificates_ahead()
        project = Project(places.project, places.agent_dir, settings, config.resources)
        conversation = Conversation(session, folder, models, model, level)
        scratch = places.state / "tmp" / f"{os.getpid()}-{os.urandom(4).hex()}"
        stack.callback(_remove_scratch, scratch)
        network = Outside(outside, models.base_urls, server_urls=lambda: _server_urls(services))
        stack.callback((gates := Gates(zygote, places, network)).close)
        changes = Changes(gates, places, ui, partial(_tell_model, conversation))

        def loaded() -> list[str]:
            return catalog.load_paths(places, project.settings, config.admission.extensions)

        toolbox = Toolbox(
            gates,
            places,
            access,
            ui=ui,
            audit=audit,
            environ=environ,
            credential_variables=models.credential_variables(),
            shell_path=settings.shell_path,
            command_prefix=settings.shell_command_prefix,
            unconfined=config.unconfined,
            policy=policy,
            allow=config.allow,
            skills=partial(_skill_paths, project),
            variables=partial(_session_variables, conversation),
            # The model may work on the user's own extensions inside the project, so those need consent.
            loaded=lambda: policy.paths() + [path for path in loaded() if not overlap(path, places.project)],
        )
        services = Services(
            places=places,
            policy=policy,
            limits=policy.limits,
            gates=gates,
            audit=audit,
            watchdog=Watchdog(),
            environ=environ,
            proxy_environ=outside,
            credential_variables=models.credential_variables(),
            scratch=scratch,
            unconfined=config.unconfined,
            trace=config.trace,
            loaded=lambda: policy.paths() + loaded(),
        )
        admission = partial(Admission, places, policy, audit, config.admission)
        builtin, providers = [tool.spec.name for tool in toolbox.tools], ExtensionProviders(conversation, choose_later)
        supervisor = Supervisor(services, admission, builtin, providers, config.read_flags)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        agent = Agent(
            project=project,
            conversation=conversation,
            tools=toolbox.tools,
            tool_choice=replace(config.tools, defaults=settings.default_tools),
            extensions=supervisor,
            ui=ui,
            tasks=tasks,
            run_observer=changes,
        )
        login.register(agent)
        agent.commands.add("diff", "Show what the last run changed", changes.diff)
        agent.commands.add("undo", "Take back what the last run changed", changes.undo, destructive="--yes")
        agent.commands.add("jobs", "List or stop background commands", toolbox.jobs_command, destructive="stop")
        agent.commands.add(
            "sandbox", "Show or revoke what the tools are allowed", toolbox.sandbox_command, destructive="revoke"
        )
        try:
            yield agent, supervisor
        finally:
            with anyio.CancelScope(shield=True):
                supervisor.close()
                await toolbox.aclose()
                models.close()
            tasks.cancel_scope.cancel()


@asynccontextmanager
async def _plain_errors() -> AsyncIterator[AsyncExitStack]:
    """An exit stack that raises a lone error as itself, without the group that a task group puts round it."""
    try:
        async with AsyncExitStack() as stack:
            yield stack
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__


def _server_urls(services: Services) -> list[str]:
    from pi_sandbox.host.mcp.addresses import server_urls

    return list(server_urls(services.places, services.servers))


def _skill_paths(project: Project) -> list[str]:
    paths = [skill.path for skill in project.resources.skills.values()]
    return [str(path.parent if path.name == "SKILL.md" else path) for path in paths]


def _tell_model(conversation: Conversation, words: str) -> None:
    conversation.session.append(CustomMessageEntry("undo", words))


def _session_variables(conversation: Conversation) -> dict[str, str]:
    """Scripts written for Pi read these."""
    session, model = conversation.session, conversation.model
    values = {
        "AI_AGENT": "pi",
        "PI_CODING_AGENT": "true",
        "PI_SESSION_ID": session.id,
        "PI_SESSION_FILE": str(session.path or ""),
        "PI_PROVIDER": model.provider if model else "",
        "PI_MODEL": model.id if model else "",
        "PI_REASONING_LEVEL": conversation.thinking_level,
    }
    return {name: value if value.isprintable() and len(value) < 4096 else "" for name, value in values.items()}


def _may_name_an_extension(config: Config, models: Models) -> bool:
    """Whether the command line's provider is unknown so far. An extension's provider takes no --api-key."""
    prefix, slash, _ = (config.model or "").partition("/")
    name = config.provider or (prefix if slash and ":" not in prefix else "")
    return bool(name) and name.lower() not in models.key_holders and not config.api_key


def _named_session_folders(config: Config, settings: Settings) -> list[str]:
    """The first is used. All are kept from tools and workers."""
    named = (config.session.folder, os.environ.get("PI_CODING_AGENT_SESSION_DIR"), settings.session_dir)
    return [name for name in named if name]


def _sessions_folder(config: Config, named: list[str]) -> Path | None:
    if not config.session.save:
        return None
    places = config.places
    return places.project / os.path.expanduser(named[0]) if named else sessions_folder(places.agent_dir, places.project)


def _remove_scratch(scratch: Path) -> None:
    """Also what hosts that were killed have left."""
    for entry in entries(str(scratch)):
        remove_tree(entry.path)
    with suppress(OSError):
        for name in os.listdir(scratch.parent):
            if name == scratch.name or not _is_running(name.partition("-")[0]):
                remove_tree(scratch.parent / name)


def _is_running(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (ProcessLookupError, ValueError):
        return False
    except PermissionError:
        pass
    return True
