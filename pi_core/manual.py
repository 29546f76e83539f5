"""Where the docs and the command are installed, for messages and the system prompt."""

import os
import shlex
import sys
from functools import cache


@cache
def docs_folder() -> str:
    """Without links, as a jail needs it: in a checkout `pi_core/docs` is one."""
    return os.path.realpath(os.path.join(os.path.dirname(__file__), "docs"))


def docs_page(name: str) -> str:
    """For a message that points to a page, such as "models"."""
    return os.path.join(docs_folder(), f"{name}.md")


@cache
def own_command() -> str:
    """As a shell needs it. The environment that holds it may not be on PATH."""
    path = os.path.join(os.path.dirname(sys.executable), "pi-sandbox")
    return shlex.quote(path) if os.path.exists(path) else "pi-sandbox"
