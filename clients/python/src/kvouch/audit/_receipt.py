"""The envelope of clients/receipt.proto."""

import os
from dataclasses import dataclass, field
from enum import IntEnum

from kvouch.audit._ledger import Ledger
from kvouch.audit._protobuf import Message

_VERSION = 1


class Kind(IntEnum):
    HELLO = 1
    REPORT = 2
    GOODBYE = 3


class Role(IntEnum):
    PRODUCER = 1
    CONSUMER = 2


@dataclass(frozen=True)
class Identity:
    """What all receipts of one client say of it."""

    role: Role
    client_id: str
    group_id: str = ""
    read_committed: bool = False
    starts_at_latest: bool = False
    idempotent: bool = False
    transactional: bool = False
    session: bytes = field(default_factory=lambda: os.urandom(16))


@dataclass(frozen=True)
class Receipt:
    """A span that has ended. It is encoded later, so that the application need not wait for that."""

    identity: Identity
    kind: Kind
    sequence: int
    started_at: int
    covers_from: int
    covers_until: int
    interval_ms: int
    window_ms: int
    unrecorded: int
    ledger: Ledger

    def encode(self, cluster_id: str, dropped_receipts: int) -> bytes:
        identity, receipt = self.identity, Message()
        receipt.uint(1, _VERSION)
        receipt.nested(2, identity.session)
        receipt.uint(3, self.sequence)
        receipt.uint(4, self.kind)
        receipt.uint(5, identity.role)
        receipt.string(6, identity.client_id)
        receipt.string(7, identity.group_id)
        receipt.string(8, cluster_id)
        receipt.uint(9, self.started_at)
        receipt.uint(10, self.covers_from)
        receipt.uint(11, self.covers_until)
        receipt.uint(12, self.interval_ms)
        receipt.uint(13, self.window_ms)
        receipt.uint(14, dropped_receipts)
        receipt.uint(15, self.unrecorded)
        receipt.uint(16, identity.read_committed)
        receipt.uint(17, identity.starts_at_latest)
        receipt.uint(18, identity.idempotent)
        receipt.uint(19, identity.transactional)
        self.ledger.write_to(receipt)
        return bytes(receipt)
