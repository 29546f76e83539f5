"""The docs, which are installed with the package."""

import os
from functools import cache


@cache
def docs_folder() -> str:
    """Without links, as a jail needs it: in a checkout `pi_core/docs` is one."""
    return os.path.realpath(os.path.join(os.path.dirname(__file__), "docs"))


def docs_page(name: str) -> str:
    """For a message that points to a page, such as "models"."""
    return os.path.join(docs_folder(), f"{name}.md")
