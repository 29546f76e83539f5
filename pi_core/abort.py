"""Abort as a flag and a cancel scope, so that each stage can stop waiting and still finish its records."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

# After an abort, all handlers that change data share this long to see the closing messages.
GRACE_SECONDS = 0.02


class Signal:
    def __init__(self) -> None:
        self.aborted = False
        self._grace_ends = 0.0
        self._scopes: set[anyio.CancelScope] = set()
        self._followers: list[Signal] = []

    def abort(self) -> None:
        if not self.aborted:
            self.aborted = True
            self._grace_ends = time.monotonic() + GRACE_SECONDS
            for scope in self._scopes:
                scope.cancel()
            for follower in self._followers:
                follower.abort()

    @contextmanager
    def following(self, other: "Signal") -> Iterator[None]:
        """During the block, an abort of `other` is one of this signal too."""
        if other.aborted:
            self.abort()
        other._followers.append(self)
        try:
            yield
        finally:
            other._followers.remove(self)

    @contextmanager
    def scope(self) -> Iterator[anyio.CancelScope]:
        """Leaves the block on abort. `cancelled_caught` then says so."""
        with anyio.CancelScope() as scope:
            if self.aborted:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)

    def grace(self) -> anyio.CancelScope:
        """A scope for work that starts after the abort."""
        return anyio.CancelScope(deadline=self._grace_ends)
