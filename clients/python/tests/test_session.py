"""What is entered, and what is not."""

from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import TOPICS, UNRECORDED, UNTIL, fields, number, receipts, records

from kvouch.audit._ledger import FULL_BYTES, Record
from kvouch.audit._receipt import Identity, Kind, Role
from kvouch.audit._session import Session
from kvouch.audit._settings import Settings


def new_session() -> Session:
    return Session(Identity(Role.PRODUCER, "writer"), Settings(receipts_topic="receipts"))


def at(offset: int, topic: str = "orders", partition: int = 0, timestamp: int = 0) -> Record:
    return topic, partition, offset, timestamp, -1, 5, 0


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.builds(
            at,
            st.integers(0, 12),
            st.sampled_from(["orders", "payments"]),
            st.integers(0, 2),
            st.integers(-3, 1) | st.integers(14_990, 15_010) | st.integers(0, 2**63 - 1),
        ),
        max_size=60,
    )
)
def test_receipts_name_each_record_as_often_as_it_came(seen: list[Record]) -> None:
    session = new_session()
    session.enter(seen, lambda record: record)
    expected = [(one[0], one[1], -1 if one[3] < 0 else one[3] // 15_000 * 15_000, one[2]) for one in seen]
    assert sorted(records(receipts(session)[-1])) == sorted(expected)


def test_failures_and_missing_offsets_are_counted_and_the_receipts_topic_is_left_out() -> None:
    session = new_session()
    session.enter([at(-1), at(-1), at(0, "receipts"), None], lambda record: record)
    for topic in ("orders", "receipts", "x" * 250):
        session.failed(topic)
    session.committed("receipts", 0, 1)
    session.committed("orders", 0, -1001)
    assert [fields(topic) for topic in fields(receipts(session)[-1])[TOPICS]] == [{1: [b"orders"], 4: [1], 5: [2]}]


def test_a_full_receipt_goes_early_and_none_is_much_too_large() -> None:
    session = new_session()
    session.enter(range(30_000), lambda index: at(index << 36))
    sent = receipts(session)
    assert len(sent) > 3 and max(map(len, sent)) < FULL_BYTES + 1024
    assert [one[3] >> 36 for receipt in sent for one in records(receipt)] == list(range(30_000))


def test_a_message_that_cannot_be_read_raises_nothing_and_is_owned_up_to() -> None:
    session = new_session()
    session.enter([at(0), ("orders", 0, "not an offset")], lambda record: record)
    goodbye = receipts(session)[-1]
    assert list(records(goodbye)) == [] and number(goodbye, UNRECORDED) >= 2


def test_an_interrupt_reaches_the_application_and_leaves_no_half_made_entry() -> None:
    class Interrupting(int):
        def __rxor__(self, _: Any) -> int:
            raise KeyboardInterrupt

    session = new_session()
    with pytest.raises(KeyboardInterrupt):
        session.enter([(*at(0)[:6], Interrupting())], lambda record: record)
    session.enter([at(1)], lambda record: record)
    goodbye = receipts(session)[-1]
    assert list(records(goodbye)) == [("orders", 0, 0, 1)] and number(goodbye, UNRECORDED) >= 1


def test_no_receipt_vouches_for_a_time_in_which_an_outcome_may_have_come_unseen() -> None:
    def serve() -> None:
        session.enter([at(now_ms)], lambda record: record)
        session.expect("orders", -1)

    timeline = [
        # now, what happens; then the receipt at 10 ms later: covers until, unrecorded, topics
        (100, lambda: None, 110, 0, 0, "nothing is awaited"),
        (200, lambda: session.expect("orders", 2), 200, 0, 1, "records in flight are no gap"),
        (300, lambda: None, 200, 0, 1, "the application has not looked"),
        (400, serve, 400, 0, 1, "it has looked, and one is left"),
        (500, serve, 510, 0, 1, "all are served"),
        (600, lambda: session.expect("orders", 3), 600, 0, 1, "more are sent"),
        (700, lambda: session.end(Kind.REPORT), 710, 3, 1, "the last receipt owns up"),
    ]
    now_ms = 0
    session = Session(Identity(Role.PRODUCER, "writer"), Settings(interval_ms=0), lambda: now_ms * 1_000_000)
    session.next(0)
    for millisecond, happen, *expected, why in timeline:
        now_ms = millisecond
        happen()
        now_ms += 10
        receipt = session.next(0).encode("", 0)
        assert [number(receipt, UNTIL), number(receipt, UNRECORDED), len(fields(receipt)[TOPICS])] == expected, why
