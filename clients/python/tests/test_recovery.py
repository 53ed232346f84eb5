"""The lines that say what became of a record."""

import json
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kvouch.recovery import Decision, Outcome, Position

RECORD = Position("stock", 3, 5_000_000_000)
REQUIRED = {
    "recoveryRunId": "run",
    "consumerGroup": "sink",
    "topic": "stock",
    "partition": 3,
    "offset": 5_000_000_000,
    "outcome": "QUARANTINED",
}


def decision(record: Position = RECORD, **fields: Any) -> Decision:
    return Decision(record, **{"run_id": "run", "group": "sink", "outcome": Outcome.QUARANTINED, **fields})


def read(**fields: Any) -> Any:
    return json.loads(decision(**fields).to_json())


def test_every_field_has_its_name_in_the_schema() -> None:
    full = decision(
        decided_at=datetime(2026, 11, 3, 22, 4, 15, 123456, timezone(timedelta(hours=1))),
        attempt=0,
        reason="site_closed",
        owner="logistics",
        event_id="mv-1",
        event_type="Shipped",
        business_key_hash="17be",
        schema_version="v2",
    )
    assert json.loads(full.to_json()) == REQUIRED | {
        "decidedAt": "2026-11-03T21:04:15.123Z",
        "attempt": 0,
        "reason": "site_closed",
        "owner": "logistics",
        "eventId": "mv-1",
        "eventType": "Shipped",
        "businessKeyHash": "17be",
        "schemaVersion": "v2",
    }
    assert str(full) == full.to_log_line() == "kafka_recovery_decision=" + full.to_json()


def test_it_is_dated_when_it_is_made_and_has_nothing_else_unasked() -> None:
    before = datetime.now(timezone.utc) - timedelta(milliseconds=1)
    fields = read()
    assert before < datetime.fromisoformat(fields.pop("decidedAt").replace("Z", "+00:00")) <= datetime.now(timezone.utc)
    assert fields == REQUIRED


@settings(derandomize=True, database=None, deadline=None)
@given(st.text())
@example('","outcome":"APPLIED\\\r\n\0\x7f\x85\u2028\U0001f4e6')
def test_any_text_comes_back_from_one_line_of_ascii(text: str) -> None:
    assert all(" " <= character <= "~" for character in decision(owner=text).to_log_line())
    assert read(owner=text)["owner"] == text


def test_half_a_surrogate_pair_is_replaced() -> None:
    assert read(owner=b"caf\xe9".decode(errors="surrogateescape"))["owner"] == "caf\ufffd"


def test_a_long_reason_is_cut() -> None:
    assert read(reason="\U0001f4e6" * 1000)["reason"] == "\U0001f4e6" * 256


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"run_id": " "}, "run_id"),
        ({"group": None}, "group"),
        ({"outcome": "DONE"}, "DONE"),
        ({"record": Position("stock", -1, 0)}, "partition"),
        ({"record": Position("stock", 0, -1001)}, "offset"),
        ({"attempt": -1}, "attempt"),
        ({"decided_at": datetime(2026, 11, 3)}, "time zone"),
    ],
)
def test_a_mistake_is_refused_by_name(fields: dict[str, Any], named: str) -> None:
    with pytest.raises(ValueError, match=named):
        decision(**fields)
