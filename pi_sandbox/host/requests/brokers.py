"""Requests that the host carries out beyond the jail: the bus, programs and HTTP. Each broker loads at first use."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pi_core.errors import UserError
from pi_sandbox.access.worker_jail import ExtensionJail
from pi_sandbox.host.brokers.streams import Streams, decode
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import Need
from pi_sandbox.host.caller.roster import Roster
from pi_sandbox.host.requests.needs import listening
from pi_sandbox.host.services import Services
from pi_sandbox.kernel.paths import Rule
from pi_sandbox.trust.permissions import Refused
from pi_sandbox.wire import requests as r
from pi_sandbox.wire.calls import BusMessage

if TYPE_CHECKING:
    from pi_sandbox.host.brokers.http import HttpBroker
    from pi_sandbox.host.brokers.programs import ProgramBroker
    from pi_sandbox.host.caller.missed_reads import MissedReads
    from pi_sandbox.host.caller.program_files import ProgramFiles

T = TypeVar("T")
MAX_BUS_BYTES = 1 << 18
_KEPT_ERRORS, _KEPT_ERROR_BYTES = 64, 4000


class _Errors:
    """The end of what a spawned program has written to its standard error."""

    def __init__(self, child: int, missed: "MissedReads | None") -> None:
        self.child, self._missed = child, missed
        self.text, self.has_failed = "", False

    def add(self, data: bytes) -> None:
        # A complaint may be cut in two.
        unseen = self.text.rpartition("\n")[2] + data.decode(errors="replace")
        self.text = (self.text + data.decode(errors="replace"))[-_KEPT_ERROR_BYTES:]
        if self._missed:
            self._missed.note_complaints(unseen)


class BrokerRequests:
    def __init__(
        self,
        caller: Caller,
        services: Services,
        roster: Roster,
        jail: Callable[[], ExtensionJail],
        apply_file_grants: Callable[[], object],
    ) -> None:
        self._caller, self._services, self._roster, self._jail = caller, services, roster, jail
        self._apply_file_grants = apply_file_grants
        self.streams = Streams()
        # Set with the first program of an extension that is asked about its needs.
        self._files: ProgramFiles | None = None
        # Those of the jail that the latest program started in, if it is confined.
        self._rules: Sequence[Rule] | None = None
        # By the stream of each spawned program's standard error.
        self._errors: dict[int, _Errors] = {}

    def publish(self, request: r.Publish) -> Awaitable[None] | None:
        size = len(msgspec.msgpack.encode(request))
        if size > MAX_BUS_BYTES or not self._caller.quota.bus_messages.spend(1 + size / 4096):
            raise UserError("a bus message was dropped: the limits are 256 KB each, 500 at once and 100 a second")
        message, need = BusMessage(request.topic, self._caller.name, request.data), listening(request.topic)
        undecided = []
        for listener in self._roster.listeners(request.topic):
            if listener is self._caller or need.permission in listener.grants.held:
                self._roster.mailboxes[listener](message)
            elif need.permission not in listener.grants.lacking:
                undecided.append(listener)
        return self._deliver_if_allowed(message, need, undecided) if undecided else None

    async def _deliver_if_allowed(self, message: BusMessage, need: Need, listeners: list[Caller]) -> None:
        for listener in listeners:
            if not await listener.grants.allows(need):
                listener.refuse("bus", need.refusal())
            elif tell := self._roster.mailboxes.get(listener):
                tell(message)

    async def exec(self, request: r.Exec) -> r.ExecResult:
        is_own_errand = self._is_own_errand
        result = await self._start(request, partial(self._programs.exec, request))
        if is_own_errand and (missed := self._watch_reads(request)):
            missed.note_complaints(result.stderr)
        if result.code:
            await self._ask_about_files(result.stderr)
        return result

    async def spawn(self, request: r.Spawn) -> int:
        is_own_errand = self._is_own_errand
        pid = await self._start(request, partial(self._programs.spawn, request))
        missed = self._watch_reads(request) if is_own_errand else None
        if request.stderr is not None:
            self._errors[request.stderr] = _Errors(request.child, missed)
            if len(self._errors) > _KEPT_ERRORS:
                del self._errors[next(iter(self._errors))]
        return pid

    @property
    def _is_own_errand(self) -> bool:
        """What a program reads for one of the extension's tools is the model's choice, and no guard's rules."""
        return not (self._caller.tool_calls or self._caller.server)

    def _watch_reads(self, command: r.Command) -> "MissedReads | None":
        from pi_sandbox.host.caller.missed_reads import MissedReads

        if self._rules is None:
            return None
        missed = MissedReads(command, self._rules, self._caller, self._services.places)
        missed.note_arguments()
        return missed

    def _note_start(self, rules: Sequence[Rule] | None) -> None:
        self._rules = rules
        if files := self._caller.server.files if self._caller.server else self._files:
            files.note_start(rules)

    async def _start(self, command: r.Command, start: Callable[[ExtensionJail], Awaitable[T]]) -> T:
        """A program that turns out to be a file of the project's also needs `read:` for that file."""
        if self._files:
            calls = self._caller.tool_calls.values()
            await self._files.ask_before(command, [value for one in calls for value in one.call.arguments.values()])
        try:
            return await start(self._jail())
        except Refused as refusal:
            if not await self._caller.grants.allows(Need(refusal.permission, "running it", lasting=True)):
                raise
        return await start(self._jail())

    async def _ask_about_files(self, error: str = "") -> None:
        """After a yes the worker is replaced, so that the program is started again with the grant."""
        if self._files and await self._files.ask_about_refusals(error):
            self._apply_file_grants()

    async def wait_child(self, request: r.WaitChild) -> r.Exit:
        ended = await self._programs.wait(request.child)
        # One that complains and carries on, as a login shell does, is not worth a question or a restart.
        if ended.code:
            errors = next((one for one in self._errors.values() if one.child == request.child), None)
            if errors:
                errors.has_failed = True
            await self._ask_about_files(errors.text if errors else "")
        return ended

    def signal_child(self, request: r.SignalChild) -> None:
        self._programs.send_signal(request.child, request.signal)

    async def http_open(self, request: r.HttpOpen, hidden: Collection[str] = ()) -> r.HttpHead:
        return await self._http.open(request, hidden)

    async def look_up(self, request: r.LookUp) -> list[str]:
        return await self._http.look_up(request.host)

    async def read(self, request: r.StreamRead) -> bytes:
        data = await self.streams.read(request.stream)
        if data and (errors := self._errors.get(request.stream)):
            errors.add(data)
            # The worker may hear of the end before it has read the complaint.
            await self._ask_about_files(errors.text if errors.has_failed else "")
        elif data:
            # A program that serves requests never ends, so its refused writes are asked about when it next answers.
            await self._ask_about_files()
        return data

    async def write(self, request: r.StreamWrite) -> None:
        await self.streams.write(request.stream, decode(request.data))

    async def close(self, request: r.StreamClose) -> None:
        await self.streams.close(request.stream)

    async def end_programs(self) -> None:
        if "_programs" in vars(self):
            await self._programs.end_spawned()
            self._errors = {}

    async def aclose(self) -> None:
        await self.streams.close_all()
        if "_http" in vars(self):
            self._http.close()

    @cached_property
    def _programs(self) -> "ProgramBroker":
        from pi_sandbox.host.brokers.programs import ProgramBroker

        caller = self._caller
        if caller.plan.asks and not caller.server:
            from pi_sandbox.host.caller.program_files import ProgramFiles

            self._files = ProgramFiles(caller.gate_owner, caller.grants, self._services.places, caller.refuse)
        record = partial(caller.reporter.record, "exec")
        return ProgramBroker(self._services, self.streams, record, self._files or caller.gate_owner, self._note_start)

    @cached_property
    def _http(self) -> "HttpBroker":
        from pi_sandbox.host.brokers.http import HttpBroker

        record = partial(self._caller.reporter.record, "http")
        # A proxy hides the address that a name leads to. An MCP server has one URL, and the user has approved it.
        proxy_environ = self._services.proxy_environ if self._caller.server else None
        return HttpBroker(self._caller.grants, self._services.environ, self.streams, record, proxy_environ)
