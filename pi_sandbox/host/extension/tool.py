"""An extension's tool, as the agent calls it."""

import time
from pathlib import Path
from typing import Any

from pi_core.extension import ExtensionError
from pi_core.messages import TextContent
from pi_core.tool import Progress, ToolError, ToolResult, ToolSpec
from pi_sandbox.host.caller.caller import Caller, RunningCall
from pi_sandbox.host.extension.channel import Channel
from pi_sandbox.wire.calls import RunTool


class ExtensionTool:
    def __init__(self, spec: ToolSpec, caller: Caller, channel: Channel, seconds: float, temp_dir: Path) -> None:
        self.spec, self._running, self._channel, self._seconds = spec, caller.tool_calls, channel, seconds
        self._temp_dir = temp_dir

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments  # The host never runs a worker's schema.

    async def run(self, call_id: str, arguments: dict[str, Any], progress: Progress) -> ToolResult:
        call, started = RunTool(self.spec.name, call_id, arguments), time.time()
        self._running[call_id] = RunningCall(call, progress)
        try:
            result: ToolResult = await self._channel.call(f"tool {call.name}", lambda: call, ToolResult, self._seconds)
        except ExtensionError as error:
            raise ToolError(str(error)) from None
        finally:
            self._running.pop(call_id, None)
        text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
        if f"{self._temp_dir}/" in text:
            from pi_sandbox.host.extension.temp_files import copies

            result.content.extend(await copies(text, self._temp_dir, started))
        return result
