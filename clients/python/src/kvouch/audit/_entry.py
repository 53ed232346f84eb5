"""Records of one partition and window, in rising order of offset. docs/reference/formats.md has the rules."""

from dataclasses import dataclass

from kvouch.audit._protobuf import MASK, Message, zigzag

#: Kafka's own value, and also the window of such records.
NO_TIMESTAMP = -1

#: The most that an entry without runs, a run and a bucket add to a receipt.
ENTRY_BYTES = 90
_RUN_BYTES = 40
_BUCKET_BYTES = 12

_LATENCY_SLACK_MS = 100


def bucket_of(latency_ms: int) -> int:
    if latency_ms < 0:
        return -1 - bucket_of(-latency_ms)
    shift = max(0, latency_ms.bit_length() - 4)
    return 8 * shift + (latency_ms >> shift)


@dataclass(slots=True)
class _Run:
    start: int
    #: The entry knows the end of its last run.
    end: int
    least: int
    greatest: int


class Entry:
    def __init__(self, window_start: int, window_ms: int) -> None:
        self.window_start = window_start
        self.window_end = window_start + (1 if window_start == NO_TIMESTAMP else window_ms)
        self.next_offset = 0
        self.count = 0
        self.places = 0
        self.positions = 0
        #: None once a value has not been seen.
        self.content: int | None = 0
        self._greatest_timestamp = window_start
        self._runs: list[_Run] = []
        self._buckets: dict[int, int] = {}
        self._latency_sum = 0
        # Records mostly have the latency of the one before, so they are added up only when it changes.
        self._latency: int | None = None
        self._added_up = 0

    def add(self, offset: int, timestamp: int, key_size: int, value_size: int, crc: int | None, now_ms: int) -> int:
        """Returns the most bytes that this has added to the receipt."""
        latency = 0 if timestamp == NO_TIMESTAMP else now_ms - timestamp
        grown = 0 if offset == self.next_offset and latency == self._latency else self._turn_to(offset, latency)
        self.next_offset = offset = offset + 1
        self.count += 1
        if timestamp > self._greatest_timestamp:
            self._greatest_timestamp = timestamp

        # The hash is written out three times, since a call costs as much as its arithmetic.
        x = (offset * 0x9E3779B97F4A7C15 + ((key_size & 0xFFFFFFFF) << 32 | value_size & 0xFFFFFFFF)) & MASK
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
        place = x ^ x >> 31
        self.places += place
        x = (place + timestamp) & MASK
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
        self.positions += x ^ x >> 31
        if crc is None or self.content is None:
            self.content = None
        else:
            x = place ^ crc
            x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
            x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
            self.content += x ^ x >> 31
        return grown

    def _turn_to(self, offset: int, latency: int) -> int:
        self._add_up()
        self._latency = latency
        bucket = bucket_of(latency)
        grown = 0 if bucket in self._buckets else _BUCKET_BYTES
        self._buckets.setdefault(bucket, 0)
        if self._runs and offset == self.next_offset:
            run = self._runs[-1]
            least, greatest = min(run.least, latency), max(run.greatest, latency)
            if greatest <= 2 * max(least, 0) + _LATENCY_SLACK_MS:
                run.least, run.greatest = least, greatest
                return grown
        self._runs.append(_Run(offset, offset, latency, latency))
        return grown + _RUN_BYTES

    def _add_up(self) -> None:
        if self._latency is not None:
            records, self._added_up = self.count - self._added_up, self.count
            self._buckets[bucket_of(self._latency)] += records
            self._latency_sum += records * self._latency
            self._runs[-1].end = self.next_offset

    def encode(self, partition: int) -> Message:
        self._add_up()
        offsets: list[int] = []
        end = 0
        for run in self._runs:
            offsets += run.start - end, run.end - run.start
            end = run.end

        entry = Message()
        entry.uint(1, partition)
        entry.uint(2, zigzag(self.window_start))
        entry.uint(3, self._greatest_timestamp - self.window_start)
        entry.uint(4, self.count)
        entry.packed(5, offsets)
        entry.fixed64(6, self.places)
        entry.fixed64(7, self.positions)
        if self.content is not None:
            entry.optional_fixed64(8, self.content)
        if self.window_start != NO_TIMESTAMP:
            steps: list[int] = []
            last = 0
            for bucket, count in sorted(self._buckets.items()):
                steps += bucket - last, count
                last = bucket
            entry.packed(9, (zigzag(ms) for run in self._runs for ms in (run.least, run.greatest - run.least)))
            entry.packed(10, map(zigzag, steps))
            entry.uint(11, zigzag(self._latency_sum))
        return entry
