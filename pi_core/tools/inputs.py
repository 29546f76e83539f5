"""The arguments of the built-in tools, as the model sends them and guards see them."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

_Count = Annotated[int, Meta(ge=0, le=2**53)]
# No system call takes a NUL.
_Name = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]


class BashInput(TypedDict):
    command: _Name
    timeout: NotRequired[Annotated[float, Meta(gt=0, le=2_147_483)]]
    allow: NotRequired[Annotated[list[str], Meta(max_length=20)]]
    outsideSandbox: NotRequired[bool]


class ReadInput(TypedDict):
    path: _Name
    offset: NotRequired[_Count]
    limit: NotRequired[_Count]


class WriteInput(TypedDict):
    path: _Name
    content: str


class Replacement(TypedDict):
    oldText: str
    newText: str


class EditInput(TypedDict):
    path: _Name
    edits: Annotated[list[Replacement], Meta(min_length=1)]


class GrepInput(TypedDict):
    pattern: str
    path: NotRequired[_Name]
    glob: NotRequired[str]
    ignoreCase: NotRequired[bool]
    literal: NotRequired[bool]
    context: NotRequired[_Count]
    limit: NotRequired[_Count]


class FindInput(TypedDict):
    pattern: str
    path: NotRequired[_Name]
    limit: NotRequired[_Count]


class LsInput(TypedDict):
    path: NotRequired[_Name]
    limit: NotRequired[_Count]
