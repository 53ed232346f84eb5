"""Reads receipts back by the numbers in clients/receipt.proto, with none of the package's own code."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kvouch.audit._receipt import Kind
from kvouch.audit._session import Session

SEQUENCE, KIND, UNTIL, DROPPED, UNRECORDED, TOPICS = 3, 4, 11, 14, 15, 20


def varint(data: Iterator[int]) -> int:
    number = 0
    for index, byte in enumerate(data):
        number += byte % 128 * 128**index
        if byte < 128:
            return number
    raise EOFError


def fields(message: bytes) -> dict[int, list[Any]]:
    found, data = defaultdict(list), iter(message)
    while data.__length_hint__():
        field, wire_type = divmod(varint(data), 8)
        value = 8 if wire_type == 1 else varint(data)
        found[field].append(bytes(next(data) for _ in range(value)) if wire_type else value)
    return found


def number(message: bytes, field: int) -> int:
    return sum(fields(message)[field])


def records(receipt: bytes) -> Iterator[tuple[str, int, int, int]]:
    """The topic, partition, window and offset of each."""
    for topic in map(fields, fields(receipt)[TOPICS]):
        for entry in topic[2]:
            half, is_negative = divmod(number(entry, 2), 2)
            place = topic[1][0].decode(), number(entry, 1), -half - 1 if is_negative else half
            runs, end = iter(fields(entry)[5][0]), 0
            while runs.__length_hint__():
                start = end + varint(runs)
                end = start + varint(runs)
                for offset in range(start, end):
                    yield *place, offset


def receipts(session: Session) -> list[bytes]:
    """Closes the session."""
    session.end(Kind.GOODBYE)
    return [receipt.encode("", 0) for receipt in iter(lambda: session.next(0), None)]
