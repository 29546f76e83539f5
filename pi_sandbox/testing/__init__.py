"""The kit for testing extensions. The demo uses it too, so only `plugin` may import pytest."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pi_sandbox.testing.agent import ScriptedAgent

# For annotating a test's parameter.
LoadExtension = Callable[..., "ScriptedAgent"]
