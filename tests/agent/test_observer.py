"""What the owner of the built-in tools hears of a run, in the core alone."""

import json

import anyio

from pi_core.agent.agent import Agent, ExtensionHost
from pi_core.agent.conversation import Conversation
from pi_core.agent.project import Project
from pi_core.agent.subagent import Subagent, Task
from pi_core.agent.toolset import ToolChoice
from pi_core.messages import UserMessage
from pi_core.providers.models import Models
from pi_core.resources.loader import ResourceOptions
from pi_core.sessions.session import Session
from pi_core.settings import Settings
from pi_core.tool import RunObserver
from pi_core.ui import Ui


class Asking(RunObserver):
    """Asks a question after each run, which nobody answers."""

    def __init__(self):
        self.heard = []

    def run_started(self, prompt):
        self.heard.append(prompt)

    async def run_ended(self, signal):
        self.heard.append("asking")
        with signal.scope():
            await anyio.sleep_forever()
        self.heard.append("dismissed")


def observe(folder, replies, act):
    async def main():
        (folder / "script.json").write_text(" ".join(map(json.dumps, replies)))
        models = Models(folder, {})
        model, _ = models.resolve(f"replay:{folder}/script.json")
        with anyio.fail_after(20):
            async with anyio.create_task_group() as tasks:
                agent = Agent(
                    project=Project(folder, folder, Settings(), ResourceOptions()),
                    conversation=Conversation(Session.create(folder, None), None, models, model, "off"),
                    tools=[],
                    tool_choice=ToolChoice(),
                    extensions=ExtensionHost(),
                    ui=Ui(),
                    tasks=tasks,
                    run_observer=observer,
                )
                agent.subscribe(lambda event: event.type == "agent_settled" and observer.heard.append("settled"))
                await agent.lifecycle.start()
                await act(agent)

    observer = Asking()
    anyio.run(main)
    return observer.heard


async def dismiss(agent):
    await anyio.wait_all_tasks_blocked()
    assert not agent.idle
    await agent.abort_and_wait()
    assert agent.idle


def test_it_is_awaited_once_after_an_answer_an_error_or_an_abort(tmp_path):
    async def act(agent):
        await agent.submit("answered")
        await agent.submit("queued", delivery="followUp")
        await dismiss(agent)
        await agent.submit("failed")
        await dismiss(agent)
        assert agent.failure
        await agent.submit("aborted")
        agent.abort()
        await dismiss(agent)

    heard = observe(tmp_path, ["one", "two", {"status": 401}], act)
    ending = ["asking", "dismissed", "settled"]
    assert heard == ["answered", *ending, "failed", *ending, "aborted", *ending]


def test_its_question_does_not_hold_up_quitting(tmp_path):
    async def act(agent):
        await agent.submit("go")
        await agent.lifecycle.shutdown()

    assert observe(tmp_path, ["one"], act) == ["go", "asking", "dismissed", "settled"]


class NoLimit:
    def reserve_tokens(self, prompt, answer):
        return answer

    def settle_tokens(self, reserved, used):
        pass


def test_a_subagent_and_the_runs_that_it_overlaps_count_as_one(tmp_path):
    async def act(agent):
        task = Task(name="x", prompt=UserMessage("child"), model=agent.model, thinking_level="off", tools=frozenset())
        child = Subagent(agent, task, NoLimit())
        agent.spawn(child.run)
        await anyio.wait_all_tasks_blocked()
        await agent.submit("parent")
        await anyio.wait_all_tasks_blocked()
        assert not agent.running and not agent.idle
        child.abort()
        await anyio.wait_all_tasks_blocked()
        assert not agent.idle
        agent.abort()
        await agent.wait_for_idle()

    assert observe(tmp_path, [{"stall": True}, "one"], act) == ["child", "settled", "asking", "dismissed"]
