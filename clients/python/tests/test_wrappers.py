"""The wrappers around real clients, and subclasses of them, on the mock cluster that librdkafka brings."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import confluent_kafka
import kafka
import pytest
from confluent_kafka import DeserializingConsumer, TopicPartition
from confluent_kafka.error import ValueDeserializationError
from kafka.consumer.fetcher import ConsumerRecord
from reading import KIND, TOPICS, UNRECORDED, fields, number, records

from kvouch import audited
from kvouch.audit import _confluent, _kafka_python
from kvouch.audit._receipt import Kind

PATIENCE_S = 180


@pytest.fixture(scope="module")
def broker() -> Iterator[str]:
    """Partition 0 of `numbers` has 0, 1, a word and 3."""
    with confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0}) as host:
        for value in (b"0", b"1", b"two", b"3"):
            host.produce("numbers", value, partition=0)
        assert host.flush(PATIENCE_S) == 0
        (one,) = host.list_topics(timeout=PATIENCE_S).brokers.values()
        yield f"{one.host}:{one.port}"


@pytest.fixture(autouse=True)
def sent(monkeypatch: pytest.MonkeyPatch) -> list[bytes]:
    """The receipts, which go nowhere else."""
    receipts: list[bytes] = []

    class Courier:
        def __init__(self, _: object) -> None:
            self.owed: list[object] = []

        def send(self, topic: str, key: bytes, value: bytes) -> None:
            receipts.append(value)
            self.owed.append(None)

        def outcomes(self, patience_s: float) -> list[object]:
            outcomes, self.owed = self.owed, []
            return outcomes

        def close(self) -> None:
            pass

    monkeypatch.setattr(_confluent, "_Courier", Courier)
    monkeypatch.setattr(_kafka_python, "_Courier", Courier)
    return receipts


@pytest.fixture
def one_batch(monkeypatch: pytest.MonkeyPatch) -> None:
    """kafka-python's consumers fetch b"0" and b"1" from no broker, and iterate through `poll` as they do."""

    def start(self: Any, **config: Any) -> None:
        self.config = {**kafka.KafkaConsumer.DEFAULT_CONFIG, **config}
        self.ahead = []

    def poll(self: Any) -> Any:
        blank = ConsumerRecord(*[0] * len(ConsumerRecord._fields))._replace(topic="numbers")
        inner = self.config["value_deserializer"]
        read = inner.deserialize if hasattr(inner, "deserialize") else inner or bytes
        return {("numbers", 0): [blank._replace(offset=offset, value=read(b"%d" % offset)) for offset in (0, 1)]}

    def take(self: Any) -> Any:
        self.ahead = self.ahead or self.poll()["numbers", 0]
        return self.ahead.pop(0)

    for name, method in {"__init__": start, "poll": poll, "__next__": take, "close": lambda _: None}.items():
        monkeypatch.setattr(kafka.KafkaConsumer, name, method)


def offsets(sent: list[bytes]) -> list[int]:
    return [record[3] for receipt in sent for record in records(receipt)]


def reading_numbers(client: Any, broker: str, **more: Any) -> Any:
    consumer = audited(client)(
        {"bootstrap.servers": broker, "group.id": "billing", "enable.auto.commit": False, **more}
    )
    consumer.assign([TopicPartition("numbers", 0, 0)])
    return consumer


def take(count: int, poll: Callable[[float], Any]) -> list[Any]:
    values, deadline = [], time.monotonic() + PATIENCE_S
    while len(values) < count:
        assert time.monotonic() < deadline
        with suppress(ValueDeserializationError):
            if (message := poll(0.1)) is not None:
                values.append(message.value())
    return values


def test_records_whose_reports_were_never_served_are_owned_up_to(broker: str, sent: list[bytes]) -> None:
    producer = audited(confluent_kafka.Producer)({"bootstrap.servers": broker, "log_level": 0})
    producer.produce("orders", b"served")
    producer.flush()
    producer.produce(topic="orders", value=b"not served")
    assert producer.produce_batch("orders", [{"value": b"nor this"}, {"value": bytes(2_000_000)}]) == 1
    with pytest.raises(confluent_kafka.KafkaException):
        producer.produce("orders", bytes(2_000_000))
    reporter = producer._kvouch.reporter
    del producer
    gc.collect()
    reporter.wait()
    assert (len(offsets(sent)), number(sent[-1], KIND), number(sent[-1], UNRECORDED)) == (1, Kind.GOODBYE, 2)


def test_a_producer_that_closes_leaves_nothing_unrecorded(broker: str, sent: list[bytes]) -> None:
    with audited(confluent_kafka.Producer)({"bootstrap.servers": broker}) as producer:
        producer.produce("orders", b"a", callback=None)
        producer.produce("orders", b"b", on_delivery=lambda *_: None)
        producer.produce_batch("orders", [{"value": b"c"}, {"value": b"d", "callback": lambda *_: None}])
    assert (len(offsets(sent)), number(sent[-1], UNRECORDED)) == (4, 0)


@pytest.mark.parametrize("ending", ["commit_transaction", "abort_transaction"])
def test_a_transactional_producer_learns_its_cluster(broker: str, ending: str) -> None:
    with audited(confluent_kafka.Producer)({"bootstrap.servers": broker, "transactional.id": ending}) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce("orders", b"a")
        getattr(producer, ending)()
        assert producer._kvouch.cluster_id
    assert not producer._kvouch.session._awaited


class Forgiving(DeserializingConsumer):
    def poll(self, timeout: float) -> Any:
        with suppress(ValueDeserializationError):
            return super().poll(timeout)

    def fetch(self, timeout: float) -> Any:
        return super().poll(timeout)


@pytest.mark.parametrize(
    ("client", "method"), [(Forgiving, "poll"), (Forgiving, "fetch"), (DeserializingConsumer[str, int], "poll")]
)
def test_only_what_is_deserialized_is_entered(client: type, method: str, broker: str, sent: list[bytes]) -> None:
    with reading_numbers(client, broker, **{"value.deserializer": lambda data, _: int(data)}) as consumer:
        assert take(3, getattr(consumer, method)) == [0, 1, 3]
    assert offsets(sent) == [0, 1, 3]


def test_what_a_subclass_takes_without_deserializing_is_entered(broker: str, sent: list[bytes]) -> None:
    with reading_numbers(DeserializingConsumer, broker) as consumer:
        take(1, consumer.poll)
        take(3, super(DeserializingConsumer, consumer).poll)
    assert offsets(sent) == [0, 1, 2, 3]


def test_a_confluent_producer_says_no_goodbye_when_its_close_fails(broker: str, sent: list[bytes]) -> None:
    producer = audited(confluent_kafka.Producer)({"bootstrap.servers": broker})
    producer.produce("orders", b"a", callback=lambda *_: 1 / 0)
    # Some versions garble the callback's exception.
    with pytest.raises((ZeroDivisionError, SystemError)):
        producer.close()
    assert Kind.GOODBYE not in [number(receipt, KIND) for receipt in sent]
    producer.close()
    assert number(sent[-1], KIND) == Kind.GOODBYE


@pytest.mark.parametrize("closes_later", [True, False])
def test_a_kafka_python_producer_says_no_goodbye_until_a_close_returns(
    closes_later: bool, sent: list[bytes], monkeypatch: pytest.MonkeyPatch
) -> None:
    def start(self: Any) -> None:
        self.config = {"client_id": "writer"}

    def close(self: Any, timeout: float | None = None, **_: Any) -> None:
        if timeout is not None and not hasattr(self, "is_closed"):
            raise kafka.errors.KafkaTimeoutError
        self.is_closed = True

    monkeypatch.setattr(kafka.KafkaProducer, "__init__", start)
    monkeypatch.setattr(kafka.KafkaProducer, "close", close)
    producer = audited(kafka.KafkaProducer)()
    with pytest.raises(kafka.errors.KafkaTimeoutError):
        producer.close(timeout=0)
    if not closes_later:
        with pytest.raises(kafka.errors.KafkaTimeoutError):
            producer.__del__()
        producer._kvouch.wait()
    producer.close()
    assert [number(receipt, KIND) for receipt in sent] == [Kind.HELLO, Kind.GOODBYE if closes_later else Kind.REPORT]
    del producer
    gc.collect()


@pytest.mark.usefixtures("one_batch")
def test_a_subclass_that_goes_round_init_runs_unaudited_with_one_warning(
    broker: str, sent: list[bytes], caplog: pytest.LogCaptureFixture
) -> None:
    def naming(plain: Any) -> type:
        return type("Mine", (plain,), {"__init__": lambda *args, **kwargs: plain.__init__(*args, **kwargs)})

    with audited(naming(confluent_kafka.Producer))({"bootstrap.servers": broker}) as producer:
        producer.produce("orders", b"a", callback=lambda *_: None)
        producer.produce_batch("orders", [{"value": b"b"}])
        assert producer.flush() == 0
    with reading_numbers(naming(confluent_kafka.Consumer), broker) as consumer:
        assert take(2, consumer.poll) == [b"0", b"1"]
    consumer = audited(naming(kafka.KafkaConsumer))(group_id="billing", value_deserializer=int)
    assert [next(consumer).value, next(consumer).value] == [0, 1]
    consumer.close()
    assert (sent, caplog.text.count("Mine does not call super().__init__")) == ([], 3)


@pytest.mark.usefixtures("one_batch")
def test_a_subclass_sees_plain_values_in_poll_while_it_is_iterated(sent: list[bytes]) -> None:
    seen = []

    class Watching(kafka.KafkaConsumer):
        def poll(self) -> Any:
            batches = super().poll()
            seen.extend(record.value for record in batches["numbers", 0])
            return batches

    def content(consumer: Any, read: Callable[[Any], object]) -> list[bytes]:
        read(consumer)
        consumer.close()
        return fields(fields(fields(sent[-1])[TOPICS][0])[2][0])[8]

    of_bytes = content(audited(kafka.KafkaConsumer)(group_id="billing"), lambda one: one.poll())
    iterated = content(
        audited(Watching)(group_id="billing", value_deserializer=int), lambda one: (next(one), next(one))
    )
    assert seen == [0, 1] and iterated == of_bytes != []


def test_the_exit_hook_is_registered_by_importing_the_package() -> None:
    program = "import atexit; atexit.register = lambda hook: print(hook.__name__); import kvouch"
    assert "_report_at_exit" in subprocess.check_output([sys.executable, "-c", program], text=True)
