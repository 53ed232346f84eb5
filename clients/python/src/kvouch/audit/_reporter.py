"""Sends a session's receipts from a thread of its own, where anything may block or fail."""

import atexit
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Protocol

from kvouch.audit._receipt import Kind, Receipt
from kvouch.audit._session import Session
from kvouch.audit._settings import log

#: Of receipts whose outcome has not come. kafka-python has no limit of its own.
MOST_OWED_BYTES = 2 * 1024 * 1024

_GOODBYE_WAIT_S = 10.0
_GOODBYE_WAIT_WHILE_FAILING_S = 2.0
#: For the receipts' producer to stop, once its last receipts are given up.
_STOP_WAIT_S = 1.0

#: How often the courier is asked for outcomes, while some are owed and otherwise. It also renews its token then.
_BUSY_POLL_S = 0.05
_IDLE_POLL_S = 1.0


class Courier(Protocol):
    """The way to the receipts topic."""

    def send(self, topic: str, key: bytes, value: bytes) -> None:
        """Each receipt for which it does not raise has one outcome later."""

    def outcomes(self, patience_s: float) -> list[object]:
        """None for each receipt that has arrived, and else why not."""

    def close(self) -> None: ...


#: Those whose thread runs. The child of a fork has none of their threads, and must not speak for its parent.
_running: set["Reporter"] = set()


class Reporter:
    def __init__(self, session: Session, connect: Callable[[], Courier], cluster_id: Callable[[], str]) -> None:
        self.session = session
        self._topic = session.settings.receipts_topic
        self._connect = connect
        self._cluster_id = cluster_id
        self._courier: Courier | None = None
        self._owed_sizes: deque[int] = deque()
        self._dropped = 0
        self._is_failing = False
        self._give_up_at = math.inf
        self._thread = threading.Thread(target=self._run, name="kvouch-audit", daemon=True)

    def start(self, client: object | None) -> None:
        """It says goodbye when `client` is collected, if not before. None is for a client that sees to that itself."""
        try:
            if client is not None:
                weakref.finalize(client, self.end, Kind.GOODBYE).atexit = False
            _running.add(self)
            self._thread.start()
        except Exception:
            _running.discard(self)
            log.exception("Cannot start auditing; this client works, but sends no receipts")

    def close(self) -> None:
        self.end(Kind.GOODBYE)
        self.wait()

    def end(self, last_kind: Kind, within_s: float | None = None) -> None:
        if within_s is None:
            within_s = _GOODBYE_WAIT_WHILE_FAILING_S if self._is_failing else _GOODBYE_WAIT_S
        self._give_up_at = min(self._give_up_at, time.monotonic() + within_s)
        self.session.end(last_kind)

    def wait(self) -> None:
        """Follows `end`."""
        if self.session.is_held_by_this_thread():
            # The last receipt can't be made until the interrupted entry is.
            return
        if self in _running and threading.current_thread() is not self._thread:
            self._thread.join(max(0, self._give_up_at + _STOP_WAIT_S - time.monotonic()))
            if self._thread.is_alive():
                log.warning("Receipts for %s still wait; an audit may be inconclusive", self._topic)

    def _run(self) -> None:
        try:
            self._report()
            if self._courier is not None:
                self._courier.close()
        except Exception:
            log.exception("Auditing has stopped; this client works, but sends no more receipts")
        finally:
            _running.discard(self)

    def _report(self) -> None:
        while not self.session.is_over or self._owed_sizes:
            if time.monotonic() >= self._give_up_at:
                log.warning("Gave up on the last receipts for %s; an audit may be inconclusive", self._topic)
                return
            if self.session.is_over:
                self._collect(_BUSY_POLL_S)
                continue
            receipt = self.session.next(_BUSY_POLL_S if self._owed_sizes else _IDLE_POLL_S)
            self._collect(0)
            if receipt is not None:
                self._send(receipt)

    def _send(self, receipt: Receipt) -> None:
        try:
            # Tried anew for each receipt: a broker's name may resolve later.
            self._courier = self._courier or self._connect()
            value = receipt.encode(self._cluster_id(), self._dropped)
            if sum(self._owed_sizes) + len(value) > MOST_OWED_BYTES:
                raise BufferError("too many are on their way")
            self._courier.send(self._topic, receipt.identity.session, value)
            self._owed_sizes.append(len(value))
        except Exception as error:
            self._settle(error)

    def _collect(self, patience_s: float) -> None:
        for error in self._courier.outcomes(patience_s) if self._courier else ():
            self._owed_sizes.popleft()
            self._settle(error)

    def _settle(self, error: object) -> None:
        was_failing, self._is_failing = self._is_failing, error is not None
        self._dropped += self._is_failing
        if self._is_failing and not was_failing:
            log.warning("Cannot send receipts to %s; dropping and counting them: %s", self._topic, error)
        elif was_failing and not self._is_failing:
            log.info("Receipts reach %s again; %d were dropped so far", self._topic, self._dropped)


def warn_unaudited(client: object) -> None:
    log.warning("%s does not call super().__init__; this client works, but sends no receipts", type(client).__name__)


@atexit.register
def _report_at_exit() -> None:
    # No goodbye for a client that is still open: it would vouch that no other thread gets a record after this.
    reporters = list(_running)
    for reporter in reporters:
        reporter.end(Kind.REPORT)
    for reporter in reporters:
        reporter.wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
