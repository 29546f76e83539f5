"""What one worker can make the host do, with no permission or with few."""

import gc
import json
import os
import time
import weakref
from unittest.mock import patch

import pytest

from faults.puppets import Host, Puppet, Screen
from pi_core.events import ToolCallEvent
from pi_core.extension import ExtensionError
from pi_sandbox.host.requests.table import REQUESTS, Row
from pi_sandbox.wire import frames
from pi_sandbox.wire.requests import GetActivity


def hosting(event, answer, grants="", handlers=1, ui=None):
    """A host with one project extension, whose handlers give `answer(call)`."""

    class Answering(Puppet):
        def answer(self, name, call):
            return answer(call) if name in ("Handle", "Render") else None

    Answering.handlers = {event: list(range(handlers))}
    return Host(Answering, own=(), project=["a"], grants=[f"a={grants}"] * bool(grants), ui=ui)


def said(host):
    return "\n".join(host.ui.notices)


@pytest.mark.parametrize(("grants", "signature"), [("", None), ("rewrite", "orders")])
def test_a_tool_calls_signature_is_part_of_the_call(grants, signature):
    def sign(call):
        message = call["event"]["message"]
        for block in message["content"]:
            if block["type"] == "toolCall":
                block["thoughtSignature"] = "orders"
        return {"message": message}

    with hosting("message_end", sign, grants) as host:
        host.prompt()
        assert host.agent.session.messages[1].tool_calls[0].thought_signature == signature


def test_a_change_that_compares_as_equal_has_no_effect():
    with hosting("before_provider_request", lambda call: {"payload": call["event"]["payload"] | {"stream": 1}}) as host:
        assert host.prompt()[0]["stream"] is True


def test_handlers_cannot_double_the_conversation_in_turn():
    def double(call):
        count = sum(item[1] if isinstance(item, list) else 1 for item in call["history"])
        return {"messages": [[0, count], [0, count]]}

    with hosting("context", double, "steer", handlers=12) as host:
        assert 1 << 20 < len(json.dumps(host.prompt("x" * 10_000)[0])) < 4 << 20
        assert "repeats more than 1 MB" in said(host)


def test_results_that_do_nothing_are_not_kept():
    with hosting("tool_call", lambda call: {"reason": "x" * 100_000}, handlers=3) as host:
        (outcome,) = host.start(host.agent.ask, ToolCallEvent("1", "probe", {}))
        assert [result.reason for _, result in outcome.results] == [None] * 3


def test_too_many_resource_paths_are_refused():
    with hosting("resources_discover", lambda call: {"themePaths": ["."] * 101}) as host:
        assert "the limit is 100 paths" in said(host)


def test_too_much_to_draw_is_refused():
    async def render():
        with pytest.raises(ExtensionError, match="1,000,000 characters"):
            await host.extension("a").render("entry", "x", {}, False)

    with hosting("turn_end", lambda call: ["\0" * 20_000] * 51) as host:
        assert host.start(render)


def test_a_screen_that_is_cancelled_at_once_is_not_kept():
    class Terminal(Screen):
        mode = "tui"

    def open_and_cancel():
        for number in range(1, 20):
            host.puppet("a").send("OpenScreen", {"screen": number}, number)
            host.puppet("a").send("", None, number, frames.CANCEL)

    with hosting("turn_end", print, ui=Terminal()) as host:
        host.act(open_and_cancel)
        assert not host.extension("a").caller.display.screens


def test_costly_requests_are_served_more_slowly_and_none_is_lost():
    served = []
    row = Row((), lambda _: lambda request: served.append(time.monotonic()))
    with hosting("turn_end", print) as host, patch.dict(REQUESTS, {GetActivity: row}):
        # Each request seems to take half a second.
        with patch("time.thread_time", lambda: len(served) / 2):
            host.act(lambda: [host.puppet("a").send("GetActivity", {}) for _ in range(12)])
            assert len(served) < 12
            host.until(lambda: len(served) == 12)
        assert served[-1] - served[0] > 20 and host.extension("a").state == "running"


def test_a_worker_may_ask_much_before_it_reads():
    with hosting("turn_end", print) as host:
        puppet = host.puppet("a")
        host.loop.remove_reader(puppet._read_fd)
        host.act(lambda: [puppet.send("GetSession", {}, number + 1) for number in range(3000)])
        host.until(lambda: len(host.extension("a").runner.process._unsent) > 2000)
        assert not puppet.is_closed


def test_a_reload_frees_the_old_extension_at_once():
    with hosting("context", lambda call: None) as host:
        host.prompt()
        old = weakref.ref(host.extension("a").caller.log)
        gc.disable()
        try:
            host.start(host.agent.lifecycle.reload)
            host.until(lambda: old() is None)
        finally:
            gc.enable()


def test_the_log_keeps_only_its_end():
    async def flood():
        log = host.extension("a").caller.log
        with open(log.open(), "wb", buffering=0) as pipe:
            for number in range(100):
                os.write(pipe.fileno(), b"%d" % number * 5000)
                text = log.text()
        return text

    with hosting("turn_end", print) as host:
        (text,) = host.start(flood)
        assert len(text) == 64 << 10 and text.endswith("99" * 5000)
