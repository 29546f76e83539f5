"""What an MCP server's worker asks of the host. It names no program and no address: those are the entry's."""

from typing import Annotated, Any

from msgspec import Meta

from pi_core.messages import Record
from pi_sandbox.wire.requests import Name, Request, Text

MAX_TOOLS = 1000
# The `details` of a result when the request failed, as against a tool that ran and reports an error.
FAILED = "failed"


def request_tool(extension: str) -> str:
    """The name of the worker's one tool, through which the host drives it. The model never sees it."""
    return f"mcp-{extension.replace('.', '-')[-60:]}"


class GetServer(Request):
    """Answered with `ServerFacts`."""


class ServerFacts(Record):
    name: str
    is_http: bool
    stateless: bool
    # The folders that the server was given.
    roots: list[str]


class StartServer(Request):
    """Like `Spawn`, for the entry's command."""

    child: int
    stdin: int
    stdout: int
    stderr: int


class CallServer(Request):
    """Like `HttpOpen`, for the entry's URL. The host adds the entry's headers and the token."""

    stream: int
    method: Name
    headers: Annotated[list[tuple[Name, Text]], Meta(max_length=64)] = []
    body: str = ""


class ServerTool(Record):
    name: Name
    description: Text
    parameters: dict[str, Any]


class OfferTools(Request):
    """After each connection, and whenever the server's list changes. Answered once it is in effect."""

    tools: Annotated[list[ServerTool], Meta(max_length=MAX_TOOLS)]
    has_resources: bool


class ReportDisconnection(Request):
    cause: Text


class Blob(Record):
    """Binary content that the model cannot take, in base64. It goes in a result's `details`, to be saved to a file."""

    label: Text
    suffix: Annotated[str, Meta(pattern=r"\A\.[A-Za-z0-9]{1,8}\Z")]
    data: str
