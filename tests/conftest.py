from contextlib import ExitStack

import pytest
from hypothesis import settings

from rig import COMMAND, Rig

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
