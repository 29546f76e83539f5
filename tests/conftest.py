from contextlib import ExitStack

import pytest
from hypothesis import settings

from rig import COMMAND, Rig

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Opt-in tests, and what depends on the machine or the user and cannot be installed.
EXPECTED_SKIPS = (
    "set PI_SANDBOX_TEST_",
    "refuses user namespaces",
    "needs a namespace",
    "closed to root",
    "needs root and btrfs",
    "no such attributes",
)
# Under tests/. These start many processes for each thing that they check.
LONG = (
    "authors/test_commands.py::test_the_demo",
    "authors/test_docs.py",
    "authors/test_types.py",
    "faults/test_limits.py",
    "faults/test_states.py",
    "fuzz/",
    "host/test_agent_permissions.py",
    "host/test_failures.py",
    "host/test_first_need.py",
    "host/test_mistakes.py",
    "mcp/",
    "parity/",
    "soak/",
    "subagents/",
    "tools/test_uploads.py",
    "trust/test_commands.py",
    "trust/test_packages.py",
    "tui/",
    "typescript/",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked as long")
    parser.addoption("--no-skips", action="store_true", help="fail a test that is skipped for want of a program")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(LONG):
            item.add_marker("long")
    if config.getoption("--quick"):
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and item.config.getoption("--no-skips")
        and not any(map(str(report.longrepr).count, EXPECTED_SKIPS))
    ):
        report.outcome, report.longrepr = "failed", f"Unexpected skip: {report.longrepr}"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("typescript"):
        from pi_sandbox.packages import node
        from pi_sandbox.places import Places

        # Each test has a home of its own, so only the libraries beside the installation count.
        places = Places.find()
        if not node.find_node(places) or not node.library_folders(places)[0].is_dir():
            pytest.skip("needs Node 20+ on PATH and `pi-sandbox setup typescript`")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def make_rig():
    """Makes a throwaway home and project whose model plays the given replies."""
    with ExitStack() as stack:
        yield lambda *replies: stack.enter_context(Rig(COMMAND, list(replies)))


@pytest.fixture
def rig(make_rig):
    return make_rig()
