"""Hands each group of handlers the parts of the agent that it uses. No handler sees the agent itself."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_sandbox.access.worker_jail import ExtensionJail
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.requests.state import StateRequests
from pi_sandbox.host.requests.ui import UiRequests
from pi_sandbox.host.services import Services
from pi_sandbox.wire.requests import Activity

if TYPE_CHECKING:
    from pi_core.agent.subagent import Subagent, Task
    from pi_sandbox.host.mcp.requests import ServerRequests
    from pi_sandbox.host.requests.access import AccessRequests
    from pi_sandbox.host.requests.brokers import BrokerRequests
    from pi_sandbox.host.requests.control import ControlRequests
    from pi_sandbox.host.requests.models import ModelRequests
    from pi_sandbox.host.requests.session import SessionRequests
    from pi_sandbox.host.requests.subagents import SubagentRequests
    from pi_sandbox.host.requests.tools import ToolRequests


class WorkerControls(Struct, frozen=True, kw_only=True):
    """What handlers may do to the worker that they serve."""

    tell: Callable[[Struct], None]
    send_facts: Callable[[], None]
    # Its jail, with the permissions that it holds by now.
    jail: Callable[[], ExtensionJail]
    apply_file_grants: Callable[[], object]
    disable: Callable[[], None]


class Handlers:
    def __init__(
        self, agent: Agent, services: Services, roster: Roster, caller: Caller, worker: WorkerControls
    ) -> None:
        self._agent, self._services, self._roster, self._caller, self._worker = agent, services, roster, caller, worker
        self.ui = UiRequests(caller, agent.ui, agent.project, services.environ, worker.tell, worker.disable)
        self.state = StateRequests(
            caller=caller,
            roster=roster,
            work=agent.work,
            activity=lambda: _activity(agent),
            system_prompt=lambda: agent.system_prompt,
            commands=lambda: _commands(agent),
            until_idle=agent.wait_for_idle,
        )

    async def end_programs(self) -> None:
        if "brokers" in vars(self):
            await self.brokers.end_programs()

    async def aclose(self) -> None:
        if "brokers" in vars(self):
            await self.brokers.aclose()

    # Most extensions use few of these, and start without their imports.

    @cached_property
    def session(self) -> "SessionRequests":
        from pi_sandbox.host.requests.session import SessionRequests

        agent = self._agent
        return SessionRequests(self._caller, agent.conversation, agent.publish, agent.set_session_name)

    @cached_property
    def tools(self) -> "ToolRequests":
        from pi_sandbox.host.requests.tools import ToolRequests

        agent = self._agent
        return ToolRequests(self._caller, agent.toolset, agent.calls, agent.work)

    @cached_property
    def brokers(self) -> "BrokerRequests":
        from pi_sandbox.host.requests.brokers import BrokerRequests

        worker = self._worker
        return BrokerRequests(self._caller, self._services, self._roster, worker.jail, worker.apply_file_grants)

    @cached_property
    def access(self) -> "AccessRequests":
        from pi_sandbox.host.requests.access import AccessRequests

        return AccessRequests(self._caller, self._services.places, self._worker.apply_file_grants)

    @cached_property
    def models(self) -> "ModelRequests":
        from pi_sandbox.host.requests.models import ModelRequests

        agent = self._agent
        return ModelRequests(
            caller=self._caller,
            roster=self._roster,
            conversation=agent.conversation,
            work=agent.work,
            complete=agent.complete,
            use_model=agent.set_model,
            use_thinking_level=agent.set_thinking_level,
            send_facts=self._worker.send_facts,
        )

    @cached_property
    def control(self) -> "ControlRequests":
        from pi_sandbox.host.requests.control import ControlRequests

        agent = self._agent
        return ControlRequests(
            caller=self._caller,
            most_actions=self._services.limits.unattended_actions,
            conversation=agent.conversation,
            prompts=agent.prompts,
            queues=agent.queues,
            lifecycle=agent.lifecycle,
            work=agent.work,
            is_running=lambda: agent.running,
            summarize=agent.compact,
            abort_run=agent.abort_run,
            quit=agent.ui.quit,
        )

    @cached_property
    def subagents(self) -> "SubagentRequests":
        from pi_sandbox.host.requests.subagents import SubagentRequests

        agent, caller, limits = self._agent, self._caller, self._services.limits
        return SubagentRequests(
            caller=caller,
            limits=limits,
            streams=self.brokers.streams,
            conversation=agent.conversation,
            toolset=agent.toolset,
            work=agent.work,
            choose_model=self.models.choose,
            make_subagent=lambda task: _subagent(agent, task, caller, limits.unattended_actions),
        )

    @cached_property
    def server(self) -> "ServerRequests":
        from pi_sandbox.host.mcp.requests import ServerRequests

        return ServerRequests(self._caller, self.brokers, self._services.places)


def _subagent(agent: Agent, task: "Task", caller: Caller, most_actions: int) -> "Subagent":
    from pi_core.agent.subagent import Subagent

    if agent.session_state.guard_period is None:
        raise UserError("a subagent cannot run while a session starts or ends, as its guards are not in place")
    if not agent.running:
        agent.prompts.count_unattended_action(most_actions)
    return Subagent(agent, task, caller.quota)


def _activity(agent: Agent) -> Activity:
    idle, tools = not (agent.running or agent.compacting), list(agent.toolset.active())
    return Activity(idle, len(agent.queues) > 0, agent.thinking_level, tools, agent.extensions.project_trusted)


def _commands(agent: Agent) -> object:
    from pi_core.agent.command_list import list_commands

    return list_commands(agent)
