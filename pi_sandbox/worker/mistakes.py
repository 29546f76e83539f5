"""Puts an extension's failure in its author's terms: file, line and remedy."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, TypeVar

from pi_core.tool import ToolError
from pi_sandbox.wire.frames import Problem
from pi_sandbox.worker.link import Mistake

T = TypeVar("T")
OUR_FOLDERS = (os.path.dirname(__file__), os.path.join(os.path.dirname(os.path.dirname(__file__)), "wire"))
_HIDDEN = (*OUR_FOLDERS, contextlib.__file__)


def where(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def check_parameters(function: Callable[..., Any], *names: str) -> None:
    """Now, since the TypeError of a later call would have no line of the author's in it."""
    # The usual case first: `inspect.signature` would make every worker copy 200 KB of the memory that they share.
    code = function.__code__ if type(function) is FunctionType else None
    if code and code.co_argcount == len(names) and not code.co_kwonlyargcount:
        return
    try:
        inspect.signature(function, follow_wrapped=False).bind(*names)
    except TypeError:
        raise Mistake(f"{where(function)}: this must be a function that takes ({', '.join(names)}).") from None
    except ValueError:
        pass  # Some built-in functions have no signature.


def check_choice(value: object, choices: Iterable[str], what: str) -> None:
    if value not in (choices := list(choices)):
        raise Mistake(f'There is no {what} "{value}". Use one of: {", ".join(choices)}.')


def listed(items: Iterable[T], example: str) -> list[T]:
    """A lone string would pass for a list of its letters."""
    if isinstance(items, str):
        raise Mistake(f"Give a list, not one string, as in `{example}`.")
    return list(items)


def suggest(word: str, known: Iterable[str]) -> str:
    import difflib

    known = list(known)
    close = difflib.get_close_matches(word, known, 1)
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(known)}."


def explain(error: BaseException, entry: str) -> Problem:
    if isinstance(error, ToolError) and str(error):
        # Raised on purpose, and worded for the reader.
        return Problem(_encodable(str(error)[:20_000]))
    import traceback

    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_HIDDEN)]
    root = os.path.dirname(entry) + os.sep if entry.endswith("__init__.py") else entry
    places = [f"{frame.filename}:{frame.lineno}" for frame in report.stack if frame.filename.startswith(root)]
    if isinstance(error, SyntaxError):
        cause = f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}. Correct that line."
    else:
        cause = str(error) if isinstance(error, Mistake) else f"{type(error).__name__}: {error}"
        cause += _remedy(error, report.stack[-1].filename if report.stack else "")
        cause += f" ({places[-1]})" if places else ""
    trace = "".join(report.format()) if report.stack or isinstance(error, SyntaxError) else ""
    return Problem(_encodable(cause[:20_000]), traceback=_encodable(trace[-20_000:]))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _remedy(error: BaseException, innermost: str) -> str:
    match error:
        case PermissionError(filename=str(path)):
            return f'. The jail needs the permission "read:{path}" to read it, or "write:{path}" to change it'
        case PermissionError(errno=int()):
            return '. The jail allows no socket or process: use pi.http with "net:HOST", or pi.exec with "run:PROGRAM"'
        case KeyError(args=[str(name)]) if innermost in (os.__file__, "<frozen os>"):
            return f'. To see that variable it needs the permission "env:{name}"'
        case ModuleNotFoundError():
            return ". List the package under `dependencies` in the extension's script block"
        case AttributeError(name=str(name), obj=owner) if type(owner).__module__.startswith(("pi_core", "pi_sandbox")):
            members = [member for member in dir(owner) if not member.startswith("_")]
            # Pi's `registerTool`, like a guess of `register_tool`, is `tool` here.
            return ". " + suggest(name.lower().removeprefix("register").lstrip("_"), members).removesuffix(".")
    return ""
