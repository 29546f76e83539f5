"""The pytest fixture `load_extension`. pytest finds it by itself, in every run, so this imports little."""

from collections.abc import Iterator
from contextlib import ExitStack
from os import PathLike
from typing import TYPE_CHECKING, Any

import pytest

from pi_sandbox.testing import LoadExtension

if TYPE_CHECKING:
    from pi_sandbox.testing.agent import ScriptedAgent


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--pi-unconfined", action="store_true", help="run pi-sandbox extensions without the jail")


@pytest.fixture
def load_extension(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[LoadExtension]:
    """Starts a scripted agent with the extensions at the given paths, which are relative to the test's file."""
    from pi_sandbox.testing.agent import scripted_agent

    agents: list[ScriptedAgent] = []

    def load(*paths: str | PathLike[str], **options: Any) -> "ScriptedAgent":
        options.setdefault("unconfined", request.config.getoption("--pi-unconfined", False))
        extensions = [(request.path.parent / path).resolve() for path in paths]
        agents.append(stack.enter_context(scripted_agent(tmp_path_factory.mktemp("agent"), *extensions, **options)))
        return agents[-1]

    with ExitStack() as stack:
        yield load
    if problems := [problem for agent in agents for problem in agent._unnoticed()]:
        pytest.fail("\n\n".join([*problems, "If a failure is expected, assert on `agent.errors`."]), pytrace=False)
