"""The bytes that every client must match."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any
from zlib import crc32

import pytest

from kvouch.audit._entry import Entry, bucket_of
from kvouch.audit._ledger import Ledger
from kvouch.audit._receipt import Identity, Receipt

VECTORS = Path(__file__).parents[2] / "vectors"
HASHES = json.loads((VECTORS / "hashes.json").read_text())
RECEIPTS = json.loads((VECTORS / "receipts.json").read_text())


def numbers(record: dict[str, Any], with_content: bool) -> tuple[int, int, int, int, int | None]:
    value = bytes.fromhex(record["value"] or "")
    size = -1 if record["value"] is None else len(value)
    return record["offset"], record["timestamp"], record["key_size"], size, crc32(value) if with_content else None


@pytest.mark.parametrize("record", HASHES["records"])
def test_hashes_match(record: dict[str, Any]) -> None:
    entry = Entry(0, 15_000)
    entry.add(*numbers(record, True), 0)
    expected = [int(record[key], 16) for key in ("place", "position", "content")]
    assert [entry.places, entry.positions, entry.content] == expected


def test_buckets_match() -> None:
    assert [[latency, bucket_of(latency)] for latency, _ in HASHES["buckets"]] == HASHES["buckets"]


@pytest.mark.parametrize("vector", RECEIPTS, ids=lambda vector: vector["name"])
def test_whole_receipts_match(vector: dict[str, Any]) -> None:
    envelope = vector["envelope"] | {"session": bytes.fromhex(vector["envelope"]["session"])}
    ledger = Ledger(envelope["window_ms"])
    for record in vector["records"]:
        ledger.add(
            (record["topic"], record["partition"], *numbers(record, vector["with_content"])), record["received_at"]
        )
    for commit in vector["commits"]:
        ledger.commit(**commit)
    envelope |= {"identity": Identity(*(envelope[field.name] for field in fields(Identity))), "ledger": ledger}
    receipt = Receipt(*(envelope[field.name] for field in fields(Receipt)))
    assert receipt.encode(envelope["cluster_id"], envelope["dropped_receipts"]).hex() == vector["hex"]
