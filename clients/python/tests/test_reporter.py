"""The application never waits, memory is bounded, and what is dropped is told of later."""

import os
import threading
from queue import SimpleQueue
from types import SimpleNamespace

import pytest
from reading import DROPPED, KIND, SEQUENCE, UNRECORDED, number, records

from kvouch.audit import _reporter
from kvouch.audit._receipt import Identity, Kind, Role
from kvouch.audit._reporter import Reporter
from kvouch.audit._session import MOST_WAITING, Session
from kvouch.audit._settings import Settings

PATIENCE_S = 180


class Client:
    pass


class Puppet:
    """A courier that shows each receipt to the test, and hangs until that tells its fate."""

    def __init__(self, interval_ms: int = 600_000) -> None:
        self.sent: SimpleQueue[bytes] = SimpleQueue()
        self.fates: SimpleQueue[str] = SimpleQueue()
        self.closed = threading.Event()
        self._lasting_fate = ""
        self._outcomes: list[object] = []
        self.session = Session(Identity(Role.PRODUCER, "writer"), Settings(interval_ms))
        self.reporter = Reporter(self.session, lambda: self, str)
        self.client = Client()
        self.reporter.start(self.client)

    def from_now_on(self, fate: str) -> None:
        self._lasting_fate = fate
        self.fates.put(fate)

    def next(self) -> bytes:
        return self.sent.get(timeout=PATIENCE_S)

    def finish(self) -> list[bytes]:
        self.reporter.end(Kind.GOODBYE, PATIENCE_S)
        self.from_now_on("arrives")
        self.reporter.wait()
        return [self.next() for _ in range(self.sent.qsize())]

    def send(self, topic: str, key: bytes, value: bytes) -> None:
        self.sent.put(value)
        fate = self._lasting_fate or self.fates.get()
        if fate == "is refused":
            raise BufferError(fate)
        self._outcomes += {"arrives": [None], "times out": [fate], "is never answered": []}[fate]

    def outcomes(self, patience_s: float) -> list[object]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def close(self) -> None:
        self.closed.set()


def test_while_the_courier_hangs_records_are_kept_up_to_a_limit_and_then_counted() -> None:
    puppet = Puppet()
    assert number(puppet.next(), KIND) == Kind.HELLO
    puppet.session.enter(range(80_000), lambda _: ("orders", 0, 0, -1, -1, -1, 0))
    later = puppet.finish()
    unrecorded = number(later[-1], UNRECORDED)
    assert (len(later), number(later[-1], KIND)) == (MOST_WAITING + 1, Kind.GOODBYE) and unrecorded > 0
    assert sum(1 for receipt in later for _ in records(receipt)) + unrecorded == 80_000


def test_a_dropped_receipt_keeps_its_number_and_later_ones_count_it(caplog: pytest.LogCaptureFixture) -> None:
    puppet = Puppet(interval_ms=1)
    timeline = [
        # kind, dropped so far, fate
        (Kind.HELLO, 0, "is refused"),
        (Kind.REPORT, 1, "times out"),
        (Kind.REPORT, 2, "arrives"),
        (Kind.REPORT, 2, "arrives"),
    ]
    for sequence, (kind, dropped, fate) in enumerate(timeline):
        receipt = puppet.next()
        assert [number(receipt, field) for field in (SEQUENCE, KIND, DROPPED)] == [sequence, kind, dropped]
        puppet.fates.put(fate)
    assert number(puppet.finish()[-1], KIND) == Kind.GOODBYE
    assert caplog.text.count("Cannot send receipts") == 1


def test_receipts_do_not_pile_up_in_a_producer_that_gets_no_answer(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_reporter, "MOST_OWED_BYTES", 500)
    refused = threading.Event()
    monkeypatch.setattr(_reporter.log, "warning", lambda *_: refused.set())
    puppet = Puppet(interval_ms=1)
    puppet.from_now_on("is never answered")
    assert refused.wait(PATIENCE_S)
    puppet.reporter.end(Kind.GOODBYE, 0)
    assert puppet.closed.wait(PATIENCE_S)
    assert 400 < sum(len(puppet.next()) for _ in range(puppet.sent.qsize())) <= 500


def test_closing_gives_up_on_a_courier_that_hangs(caplog: pytest.LogCaptureFixture) -> None:
    puppet = Puppet()
    puppet.next()
    puppet.reporter.end(Kind.GOODBYE, 0)
    puppet.reporter.wait()
    assert "may be inconclusive" in caplog.text and not puppet.closed.is_set()
    puppet.from_now_on("arrives")
    assert puppet.closed.wait(PATIENCE_S)


def test_two_mebibytes_of_receipts_may_be_on_their_way(monkeypatch: pytest.MonkeyPatch) -> None:
    refused = threading.Event()
    monkeypatch.setattr(_reporter.log, "warning", lambda *_: refused.set())
    puppet = Puppet()
    puppet.from_now_on("is never answered")
    while not refused.is_set():
        puppet.session.enter(range(1000), lambda index: (f"{index:0240}", 0, 0, -1, -1, -1, 0))
        assert puppet.sent.qsize() < 100
    puppet.reporter.end(Kind.GOODBYE, 0)
    assert puppet.closed.wait(PATIENCE_S)
    assert 3 << 19 < sum(len(puppet.next()) for _ in range(puppet.sent.qsize())) <= 2 << 20


@pytest.mark.parametrize(("hello", "seconds"), [("arrives", 11), ("is refused", 3)])
def test_closing_waits_eleven_seconds_or_three_while_failing(
    monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture, hello: str, seconds: int
) -> None:
    puppet, waits = Puppet(interval_ms=1), []
    puppet.fates.put(hello)
    assert [number(puppet.next(), KIND) for _ in range(2)] == [Kind.HELLO, Kind.REPORT]
    monkeypatch.setattr(_reporter, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(puppet.reporter._thread, "join", waits.append)
    puppet.reporter.close()
    assert waits == [seconds] and "may be inconclusive" in caplog.text and puppet.sent.empty()
    puppet.from_now_on("arrives")
    assert puppet.closed.wait(PATIENCE_S)


def test_a_client_that_is_collected_says_goodbye() -> None:
    puppet = Puppet()
    puppet.next()
    del puppet.client
    puppet.from_now_on("arrives")
    assert number(puppet.next(), KIND) == Kind.GOODBYE


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_neither_waits_for_its_parents_receipts_nor_sends_them() -> None:
    puppet = Puppet()
    puppet.next()
    if (child := os.fork()) == 0:
        puppet.reporter.close()
        os._exit(len(_reporter._running) + puppet.sent.qsize())
    assert os.waitpid(child, 0)[1] == 0
    assert [number(receipt, KIND) for receipt in puppet.finish()] == [Kind.GOODBYE]


def test_closing_in_the_middle_of_an_entry_does_not_wait_for_it(caplog: pytest.LogCaptureFixture) -> None:
    puppet = Puppet()
    puppet.from_now_on("arrives")
    puppet.session.enter([0], lambda _: puppet.reporter.close() or ("orders", 0, 7, -1, -1, -1, 0))
    goodbye = puppet.finish()[-1]
    assert (number(goodbye, KIND), list(records(goodbye)), caplog.text) == (Kind.GOODBYE, [("orders", 0, -1, 7)], "")
