"""Commands that the user types with `!`, from any front end."""

from collections.abc import Callable

from pi_core.abort import Signal
from pi_core.agent.agent import Agent
from pi_core.errors import UserError
from pi_core.events import UserBashEvent
from pi_core.messages import BashExecutionMessage
from pi_core.tool import BashResult
from pi_core.tools.shell import run_user_command


async def run_user_bash(
    agent: Agent, command: str, exclude_from_context: bool, on_output: Callable[[str], None], signal: Signal
) -> BashResult:
    """Run it unconfined and add it to the session. `signal` comes from `agent.operation()`. Raises UserError."""
    state = agent.session_state
    with signal.scope():
        await agent.work.until(lambda: state.guard_period is not None or state.quit.aborted)
    outcome = await agent.ask(UserBashEvent(command, exclude_from_context, str(agent.cwd)), signal)
    answer = outcome.decision
    if outcome.failure or (answer and answer.block):
        raise UserError(f"The command was not run. {outcome.failure or answer.reason or 'An extension blocked it.'}")
    if answer:
        result: BashResult = answer.result
        on_output(result.output)
    else:
        script = "\n".join(filter(None, (agent.settings.shell_command_prefix, command)))
        result = await run_user_command(script, agent.cwd, agent.settings.shell_path, on_output, signal)
    await agent.add_message(
        BashExecutionMessage(
            command,
            result.output,
            result.exit_code,
            result.cancelled,
            result.truncated,
            result.full_output_path,
            exclude_from_context,
        )
    )
    return result
