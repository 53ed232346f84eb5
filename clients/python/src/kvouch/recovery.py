"""Says what became of a record, in the form that `kvouch recovery ingest` reads."""

import json
import re
from datetime import datetime, timezone
from enum import Enum
from typing import NamedTuple, Protocol

__all__ = ["Decision", "Outcome", "Position"]

_MARKER = "kafka_recovery_decision="
# kvouch keeps no more, and a whole traceback could make the line too long to be read.
_LONGEST_REASON = 256
# These are not Unicode, and would have the whole line rejected. `surrogateescape` makes them.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Outcome(str, Enum):
    """What an application did with a record of a recovery run."""

    APPLIED = "APPLIED"
    UPDATED = "UPDATED"
    SKIPPED = "SKIPPED"
    DUPLICATE_SUPPRESSED = "DUPLICATE_SUPPRESSED"
    FAILED_RETRYABLE = "FAILED_RETRYABLE"
    FAILED_FINAL = "FAILED_FINAL"
    QUARANTINED = "QUARANTINED"


class Position(NamedTuple):
    """Stands for a record that is no longer at hand."""

    topic: str
    partition: int
    offset: int


class _Record(Protocol):
    """As kafka-python gives it."""

    @property
    def topic(self) -> str: ...
    @property
    def partition(self) -> int: ...
    @property
    def offset(self) -> int: ...


class _Message(Protocol):
    """As confluent-kafka gives it."""

    def topic(self) -> str | None: ...
    def partition(self) -> int | None: ...
    def offset(self) -> int | None: ...


class Decision:
    """A decision on a consumed record, whose key, value and headers are never read.

    `decided_at` is now unless it is given. Raises `ValueError` for a blank run, group or topic, a negative number, an
    unknown outcome, or a time without a zone.
    """

    def __init__(
        self,
        record: _Record | _Message,
        *,
        run_id: str,
        group: str,
        outcome: Outcome,
        decided_at: datetime | None = None,
        attempt: int | None = None,
        reason: str | None = None,
        owner: str | None = None,
        event_id: str | None = None,
        event_type: str | None = None,
        business_key_hash: str | None = None,
        schema_version: str | None = None,
    ) -> None:
        parts = (record.topic, record.partition, record.offset)
        topic, partition, offset = (part() if callable(part) else part for part in parts)
        fields = {
            "recoveryRunId": _required("run_id", run_id),
            "consumerGroup": _required("group", group),
            "topic": _required("topic", topic),
            "partition": _whole("partition", partition),
            "offset": _whole("offset", offset),
            "outcome": Outcome(outcome).value,
            "decidedAt": _instant(decided_at or datetime.now(timezone.utc)),
            "attempt": None if attempt is None else _whole("attempt", attempt),
            "reason": None if reason is None else _text(str(reason)[:_LONGEST_REASON]),
            "owner": _text(owner),
            "eventId": _text(event_id),
            "eventType": _text(event_type),
            "businessKeyHash": _text(business_key_hash),
            "schemaVersion": _text(schema_version),
        }
        given = {name: value for name, value in fields.items() if value is not None}
        # In ASCII, no log's encoding or idea of a line can spoil it.
        self._json = json.dumps(given, ensure_ascii=True, separators=(",", ":"))

    def to_json(self) -> str:
        """One line of ASCII, without a line break at its end."""
        return self._json

    def to_log_line(self) -> str:
        """The JSON after the marker by which kvouch finds it in an application's log."""
        return _MARKER + self._json

    def __str__(self) -> str:
        return self.to_log_line()


def _text(value: object) -> str | None:
    if value is None:
        return None
    # `str` would give the name of a string enum's member, not its value.
    return _SURROGATE.sub("\ufffd", value if isinstance(value, str) else str(value))


def _required(name: str, value: object) -> str:
    text = _text(value)
    if text is None or not text.strip():
        raise ValueError(f"a decision's {name} must not be blank")
    return text


def _whole(name: str, number: object) -> int:
    if not isinstance(number, int) or number < 0:
        raise ValueError(f"a decision's {name} must be a whole number from 0")
    return int(number)


def _instant(moment: datetime) -> str:
    if moment.utcoffset() is None:
        raise ValueError("a decision's decided_at must have a time zone")
    return moment.astimezone(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
