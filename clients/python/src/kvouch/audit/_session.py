"""Cuts what one client sees into numbered receipts. Its lock is never held for encoding or I/O."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from kvouch.audit._ledger import FULL_BYTES, Ledger, Record
from kvouch.audit._receipt import Identity, Kind, Receipt
from kvouch.audit._settings import Settings

#: Receipts that may wait for the reporter. With FULL_BYTES, it bounds memory.
MOST_WAITING = 16

_LONGEST_TOPIC_NAME = 249

_Message = TypeVar("_Message")


class Session:
    def __init__(self, identity: Identity, settings: Settings, clock_ns: Callable[[], int] = time.time_ns) -> None:
        self.identity = identity
        self.settings = settings
        #: Whether `next` has given the last receipt.
        self.is_over = False
        self._receipts_topic = settings.receipts_topic
        self._clock_ns = clock_ns
        # A signal handler may commit while its thread is in here.
        self._lock = threading.RLock()
        # The one means of waking a thread that is safe in a finalizer.
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._waiting: deque[Receipt] = deque()
        self._ledger = Ledger(settings.window_ms)
        self._sequence = 0
        self._unrecorded = 0
        self._started_at = self._covered_until = clock_ns() // 1_000_000
        self._due_at = 0.0
        self._last_kind: Kind | None = None
        #: By topic, the records whose outcome only a later call of the application's will show.
        self._awaited: dict[str, int] = {}
        #: While some are awaited, the last time at which none of them was known to have an outcome.
        self._looked_at = self._started_at
        self._cut(Kind.HELLO)

    def expect(self, topic: str, records: int) -> None:
        """Counts records before they are sent. A negative number takes back those that were refused or are entered."""
        with self._lock:
            if not self._awaited:
                self._looked_at = self._clock_ns() // 1_000_000
            left = self._awaited.get(topic, 0) + records
            if left > 0 and topic != self._receipts_topic:
                self._awaited[topic] = left
            else:
                self._awaited.pop(topic, None)

    def is_held_by_this_thread(self) -> bool:
        """True in a signal handler or a finalizer that has interrupted an entry."""
        return bool(self._lock._is_owned())  # type: ignore[attr-defined]

    def enter(self, messages: Sequence[_Message], read: Callable[[_Message], Record | None]) -> None:
        """Enters what was received or acknowledged. `read` gives None for a message that is no record."""
        with self._lock:
            try:
                self._looked_at = now_ms = self._clock_ns() // 1_000_000
                for message in messages:
                    record = read(message)
                    if record is None or record[0] == self._receipts_topic:
                        continue
                    if self._ledger.size >= FULL_BYTES and not self._make_room():
                        self._unrecorded += 1
                    elif record[2] < 0:
                        self._ledger.topic(record[0]).without_offset += 1
                    else:
                        self._ledger.add(record, now_ms)
            except BaseException as error:
                # Ctrl-C can stop an entry halfway, and its checksums would then accuse the log.
                self._unrecorded += self._ledger.records() + len(messages)
                self._ledger = Ledger(self.settings.window_ms)
                if not isinstance(error, Exception):
                    raise

    def failed(self, topic: str) -> None:
        # A send to such a name fails, and the name could outgrow a receipt.
        if topic != self._receipts_topic and len(topic) <= _LONGEST_TOPIC_NAME:
            with self._lock:
                self._looked_at = self._clock_ns() // 1_000_000
                if self._make_room():
                    self._ledger.topic(topic).in_doubt += 1
                else:
                    self._unrecorded += 1

    def committed(self, topic: str, partition: int, offset: int) -> None:
        with self._lock:
            if topic != self._receipts_topic and offset >= 0 and self._make_room():
                self._ledger.commit(topic, partition, offset)

    def end(self, last_kind: Kind) -> None:
        """Asks for a last receipt. It takes no lock, so a finalizer may call it."""
        self._last_kind = self._last_kind or last_kind
        self._bell.put(None)

    def next(self, patience_s: float) -> Receipt | None:
        """Waits for at most `patience_s` until a receipt is ready or due."""
        if not self._waiting and self._last_kind is None:
            with suppress(Empty):
                self._bell.get(timeout=max(0, min(patience_s, self._due_at - time.monotonic())))
        with self._lock:
            if not self._waiting and not self.is_over:
                if self._last_kind is not None:
                    self.is_over = True
                    self._cut(self._last_kind)
                elif time.monotonic() >= self._due_at:
                    self._cut(Kind.REPORT)
            return self._waiting.popleft() if self._waiting else None

    def _make_room(self) -> bool:
        if self._ledger.size < FULL_BYTES:
            return True
        if self.is_over or len(self._waiting) >= MOST_WAITING:
            return False
        self._cut(Kind.REPORT)
        self._bell.put(None)
        return True

    def _name_awaited_topics(self) -> None:
        # A reader holds a producer's gaps only against the topics that it has named.
        for topic in list(self._awaited):
            if len(topic) <= _LONGEST_TOPIC_NAME and self._ledger.size < FULL_BYTES:
                self._ledger.topic(topic)

    def _cut(self, kind: Kind) -> None:
        settings, since = self.settings, self._covered_until
        until = since if kind == Kind.HELLO else max(since, self._clock_ns() // 1_000_000)
        if self._awaited:
            self._name_awaited_topics()
            if self.is_over:
                self._unrecorded += sum(self._awaited.values())
            else:
                # They may have been acknowledged since, unseen. A later receipt covers that time.
                until = max(since, min(until, self._looked_at))
        receipt = Receipt(
            identity=self.identity,
            kind=kind,
            sequence=self._sequence,
            started_at=self._started_at,
            covers_from=since,
            covers_until=until,
            interval_ms=settings.interval_ms,
            window_ms=settings.window_ms,
            unrecorded=self._unrecorded,
            ledger=self._ledger,
        )
        self._ledger = Ledger(settings.window_ms)
        self._sequence += 1
        self._covered_until = until
        self._unrecorded = 0
        self._waiting.append(receipt)
        self._due_at = time.monotonic() + settings.interval_ms / 1000
