"""Ctrl+G: the draft in the user's own editor."""

import os
import shlex
import tempfile
from pathlib import Path

import anyio
from prompt_toolkit.application import in_terminal

from pi_core.errors import UserError
from pi_core.files import read_text
from pi_core.frontends.tui.view import View


async def edit_draft(view: View) -> None:
    command = view.agent.settings.external_editor or os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        # Not in the temp folder, where the agent's tools could rewrite the draft or plant the editor's settings.
        view.agent.agent_dir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="draft-", dir=view.agent.agent_dir) as folder:
            path = Path(folder, "prompt.md")
            path.write_text(view.editor.text, "utf-8", "replace")
            async with in_terminal():
                arguments = [*shlex.split(command), str(path)]
                done = await anyio.run_process(arguments, stdout=None, stderr=None, check=False, cwd=folder)
            if done.returncode == 0:
                view.editor.take_edited(read_text(path).rstrip("\n"))
    except (OSError, ValueError) as error:
        raise UserError(f"Could not edit the draft with {command!r}: {error}. Set EDITOR to your editor.") from None
    finally:
        view.display.on_screen = 0  # The editor may have left rows of its own.
        view.display.refresh()
