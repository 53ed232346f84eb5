"""What a client has seen in the span of one receipt. Not thread-safe."""

from dataclasses import dataclass, field

from kvouch.audit._entry import ENTRY_BYTES, NO_TIMESTAMP, Entry
from kvouch.audit._protobuf import Message

#: Counted as if every number took its longest form, so a receipt is mostly far smaller.
FULL_BYTES = 512 * 1024

_TOPIC_BYTES = 40
_COMMIT_BYTES = 20

#: Topic, partition, offset, timestamp, the sizes of key and value (-1 for null), and the value's CRC if it was seen.
Record = tuple[str, int, int, int, int, int, int | None]


@dataclass
class Topic:
    #: With their partitions, in the order that they began.
    entries: list[tuple[int, Entry]] = field(default_factory=list)
    #: By partition and window.
    newest: dict[tuple[int, int], Entry] = field(default_factory=dict)
    commits: dict[int, int] = field(default_factory=dict)
    in_doubt: int = 0
    without_offset: int = 0

    def encode(self, name: str) -> Message:
        topic = Message()
        topic.string(1, name)
        for partition, entry in sorted(self.entries, key=lambda pair: pair[0]):
            topic.nested(2, entry.encode(partition))
        for partition, offset in sorted(self.commits.items()):
            commit = Message()
            commit.uint(1, partition)
            commit.uint(2, offset)
            topic.nested(3, commit)
        topic.uint(4, self.in_doubt)
        topic.uint(5, self.without_offset)
        return topic


class Ledger:
    def __init__(self, window_ms: int) -> None:
        self.size = 0
        self._window_ms = window_ms
        self._topics: dict[str, Topic] = {}
        # Records come in batches, so the next one mostly joins the same entry.
        self._current = ("", -1, Entry(NO_TIMESTAMP, window_ms))

    def add(self, record: Record, now_ms: int) -> None:
        topic, partition, offset, timestamp, key_size, value_size, crc = record
        if timestamp < 0:
            timestamp = NO_TIMESTAMP
        current_topic, current_partition, entry = self._current
        if not (
            partition == current_partition
            and topic == current_topic
            and offset >= entry.next_offset
            and entry.window_start <= timestamp < entry.window_end
        ):
            entry = self._find_entry(topic, partition, offset, timestamp)
        self.size += entry.add(offset, timestamp, key_size, value_size, crc, now_ms)

    def commit(self, topic: str, partition: int, offset: int) -> None:
        commits = self.topic(topic).commits
        self.size += 0 if partition in commits else _COMMIT_BYTES
        commits[partition] = offset

    def topic(self, name: str) -> Topic:
        if name not in self._topics:
            self._topics[name] = Topic()
            # A send also fails for a name that is not ASCII.
            self.size += _TOPIC_BYTES + 4 * len(name)
        return self._topics[name]

    def records(self) -> int:
        return sum(entry.count for topic in self._topics.values() for _, entry in topic.entries)

    def write_to(self, receipt: Message) -> None:
        for name in sorted(self._topics):
            receipt.nested(20, self._topics[name].encode(name))

    def _find_entry(self, name: str, partition: int, offset: int, timestamp: int) -> Entry:
        topic = self.topic(name)
        window_start = timestamp if timestamp == NO_TIMESTAMP else timestamp - timestamp % self._window_ms
        entry = topic.newest.get((partition, window_start))
        if entry is None or offset < entry.next_offset:
            entry = topic.newest[partition, window_start] = Entry(window_start, self._window_ms)
            topic.entries.append((partition, entry))
            self.size += ENTRY_BYTES
        self._current = (name, partition, entry)
        return entry
