"""Audited clients of confluent-kafka.

They lie between its C classes and any subclass, so they see bytes even under its serializers.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar
from zlib import crc32

import confluent_kafka
from confluent_kafka import KafkaError, Message, TopicPartition

from kvouch.audit._ledger import Record
from kvouch.audit._receipt import Identity, Role
from kvouch.audit._reporter import Reporter, warn_unaudited
from kvouch.audit._session import Session
from kvouch.audit._settings import Dialect, Settings, log

DIALECT = Dialect(
    client_id="client.id",
    defaults={
        "acks": "all",
        "max.in.flight.requests.per.connection": 1,
        "linger.ms": 0,
        "message.timeout.ms": 120_000,
        "allow.auto.create.topics": False,
        # A missing topic is told of after this long.
        "topic.metadata.propagation.max.ms": 5000,
        # An outage is told of once, not at each attempt to connect.
        "log_level": 2,
    },
    inherited=(
        *("bootstrap.servers", "metadata.broker.list", "client.dns.lookup", "broker.address.family"),
        *("security.", "ssl.", "https.", "sasl.", "enable.ssl.", "enable.sasl.", "oauth_cb"),
    ),
    harmless=(
        *("client.dns.lookup", "broker.address.family", "security.", "sasl.mechanism", "enable.ssl.", "https."),
        *("ssl.ca.", "ssl.crl.", "ssl.cipher.suites", "ssl.endpoint.identification.algorithm"),
    ),
    servers=("bootstrap.servers", "metadata.broker.list"),
    protocol="security.protocol",
    forbidden=("plugin.library.paths", "transactional.id", "delivery.report.only.error"),
)

_OnDelivery = Callable[[KafkaError | None, Message], object]


def bases(client: type) -> tuple[type, ...]:
    for plain, audited in (
        (confluent_kafka.Producer, _Producer),
        (confluent_kafka.DeserializingConsumer, _DeserializingConsumer),
        (confluent_kafka.Consumer, _Consumer),
    ):
        if issubclass(client, plain):
            return (audited,) if client is plain else (client, audited)
    return ()


class _Courier:
    def __init__(self, config: dict[str, Any]) -> None:
        self._outcomes: list[object] = []
        #: Why a connection failed. A receipt only times out.
        self._trouble = ""
        self._producer = confluent_kafka.Producer({**config, "on_delivery": self._settle, "error_cb": self._note})

    def send(self, topic: str, key: bytes, value: bytes) -> None:
        self._producer.produce(topic, value, key)

    def outcomes(self, patience_s: float) -> list[object]:
        try:
            self._producer.poll(patience_s)
        except Exception as error:
            # It comes from the application's oauth_cb, which is asked again later.
            self._trouble = repr(error)
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def close(self) -> None:
        self._producer.purge(blocking=False)
        self._producer.poll(0)
        del self._producer

    def _settle(self, error: KafkaError | None, _: Message) -> None:
        self._outcomes.append(None if error is None else f"{error.str()}. {self._trouble}".strip())
        self._trouble = ""

    def _note(self, error: KafkaError) -> None:
        # That one follows each failure, and says less.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str()


def _read(message: Any) -> Record | None:
    if message.error() is not None:
        return None
    key, value, offset = message.key(), message.value(), message.offset()
    return (
        message.topic(),
        message.partition(),
        -1 if offset is None else offset,
        message.timestamp()[1],
        -1 if key is None else len(key),
        -1 if value is None else len(value),
        0 if value is None else crc32(value),
    )


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "1")


class _Audit:
    """What the library's callbacks may hold on to: a reference to the client would keep that from being collected."""

    def __init__(self, identity: Identity, settings: Settings, config: dict[str, Any]) -> None:
        if "kvouch" in str(config.get("plugin.library.paths", "")):
            log.warning("This client has the plug-in too, so each of its records is reported twice")
        self.session = Session(identity, settings)
        #: None while it is still to be asked for.
        self.cluster_id: str | None = None
        self.only_errors = False
        #: For each topic and partition, the next offset that librdkafka would make up.
        self._phantoms: dict[tuple[str, int], int] = {}
        courier = partial(_Courier, settings.receipts_producer(DIALECT, config, identity.session))
        self.reporter = Reporter(self.session, courier, lambda: self.cluster_id or "")

    def learn_cluster(self, client: Any) -> None:
        """On the application's thread, since the client may be closed under any other. It does not wait."""
        if self.cluster_id is None:
            with suppress(Exception):
                self.cluster_id = client.cluster_id(0) if hasattr(client, "cluster_id") else ""

    def on_delivery(self, callback: _OnDelivery | None, error: KafkaError | None, message: Message) -> None:
        topic = message.topic() or ""
        try:
            if error is None:
                self.session.enter((message,), self._read_acknowledged)
            else:
                self.session.failed(topic)
        finally:
            self.session.expect(topic, -1)
        if callback is not None and (error is not None or not self.only_errors):
            callback(error, message)

    def intercept(self, args: tuple[Any, ...], first: int, kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """A record's own callback takes the place of ours. It has two names, and two places from `first` on."""
        for name in ("callback", "on_delivery"):
            if name in kwargs:
                kwargs[name] = self.wrap(kwargs[name])
        if len(args) <= first:
            return args
        return (*args[:first], *map(self.wrap, args[first : first + 2]), *args[first + 2 :])

    def wrap(self, callback: Any) -> Any:
        return partial(self.on_delivery, callback) if callable(callback) else callback

    def on_commit(self, callback: Any, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        if error is None:
            self.committed(offsets)
        if callback is not None:
            callback(error, offsets)

    def committed(self, offsets: Sequence[TopicPartition] | None) -> None:
        for one in offsets or ():
            if one.error is None:
                self.session.committed(one.topic, one.partition, one.offset)

    def _read_acknowledged(self, message: Message) -> Record | None:
        # librdkafka numbers a batch upwards even from a base that means "no offset", so 0, 1, 2... may follow.
        record = _read(message)
        if record is None or (record[2] >= 0 and not self._phantoms):
            return record
        topic, partition, offset = record[:3]
        if offset >= 0 and self._phantoms.pop((topic, partition), None) != offset:
            return record
        self._phantoms[topic, partition] = offset + 1
        return (topic, partition, -1, *record[3:])


class _Producer(confluent_kafka.Producer):
    _kvouch_settings: ClassVar[Settings]

    def __init__(self, config: dict[str, Any] | None = None, /, **more: Any) -> None:
        config = {**(config or {}), **more}
        transactional = bool(config.get("transactional.id"))
        identity = Identity(
            Role.PRODUCER,
            str(config.get("client.id") or "rdkafka"),
            idempotent=transactional or _is_true(config.get("enable.idempotence")),
            transactional=transactional,
        )
        self._kvouch = audit = _Audit(identity, self._kvouch_settings, config)
        audit.only_errors = _is_true(config.pop("delivery.report.only.error", False))
        config["on_delivery"] = partial(audit.on_delivery, config.get("on_delivery"))
        super().__init__(config)
        audit.reporter.start(self)

    @cached_property
    def _kvouch(self) -> _Audit | None:
        """Reached only if a subclass has gone round `__init__`."""
        warn_unaudited(self)
        return None

    def produce(self, *args: Any, **kwargs: Any) -> None:
        audit, topic = self._kvouch, args[0] if args else kwargs.get("topic")
        if audit is None or not isinstance(topic, str):
            return super().produce(*args, **kwargs)
        if len(args) > 4 or "on_delivery" in kwargs or "callback" in kwargs:
            args = audit.intercept(args, 4, kwargs)
        # Beforehand, since another thread may serve its report at once.
        audit.session.expect(topic, 1)
        try:
            return super().produce(*args, **kwargs)
        except Exception as error:
            audit.session.expect(topic, -1)
            # A full queue raises BufferError, and applications then try again.
            if isinstance(error, confluent_kafka.KafkaException):
                audit.session.failed(topic)
            raise

    def produce_batch(self, topic: str, messages: list[dict[str, Any]], *args: Any, **kwargs: Any) -> int:
        audit = self._kvouch
        if audit is None or not isinstance(topic, str) or not isinstance(messages, list):
            return super().produce_batch(topic, messages, *args, **kwargs)
        args = audit.intercept(args, 1, kwargs)
        # The library writes errors into the caller's own dictionaries, so they are lent, not copied.
        lent = [(one, one["callback"]) for one in messages if isinstance(one, dict) and one.get("callback")]
        for one, callback in lent:
            one["callback"] = audit.wrap(callback)
        offered = len(messages)
        audit.session.expect(topic, offered)
        try:
            queued = super().produce_batch(topic, messages, *args, **kwargs)
        except Exception:
            audit.session.expect(topic, -offered)
            raise
        finally:
            for one, callback in lent:
                one["callback"] = callback
        audit.session.expect(topic, queued - offered)
        return queued

    def poll(self, *args: Any, **kwargs: Any) -> int:
        served = super().poll(*args, **kwargs)
        if served:
            self._kvouch_learn_cluster()
        return served

    def flush(self, *args: Any, **kwargs: Any) -> int:
        left = super().flush(*args, **kwargs)
        self._kvouch_learn_cluster()
        return left

    def commit_transaction(self, *args: Any, **kwargs: Any) -> None:
        super().commit_transaction(*args, **kwargs)
        self._kvouch_learn_cluster()

    def abort_transaction(self, *args: Any, **kwargs: Any) -> None:
        super().abort_transaction(*args, **kwargs)
        self._kvouch_learn_cluster()

    def close(self) -> bool:
        self._kvouch_learn_cluster()
        # A close that fails may leave the producer sending, and so owes no goodbye.
        is_closed = super().close()
        if self._kvouch is not None:
            self._kvouch.reporter.close()
        return is_closed

    def __exit__(self, exc_type: Any, exc_value: Any, exc_traceback: Any) -> None:
        # The library's own does not call `close` through the class.
        self.close()

    def _kvouch_learn_cluster(self) -> None:
        if self._kvouch is not None:
            self._kvouch.learn_cluster(self)


class _Consumer(confluent_kafka.Consumer):
    _kvouch_settings: ClassVar[Settings]

    def __init__(self, config: dict[str, Any] | None = None, /, **more: Any) -> None:
        config = {**(config or {}), **more}
        reset = {**config.get("default.topic.config", {}), **config}.get("auto.offset.reset") or "latest"
        identity = Identity(
            Role.CONSUMER,
            str(config.get("client.id") or "rdkafka"),
            # The library refuses to start without one.
            str(config.get("group.id")),
            read_committed=str(config.get("isolation.level")).lower() != "read_uncommitted",
            starts_at_latest=str(reset).lower() in ("latest", "largest", "end"),
        )
        self._kvouch = audit = _Audit(identity, self._kvouch_settings, config)
        config["on_commit"] = partial(audit.on_commit, config.get("on_commit"))
        super().__init__(config)
        audit.reporter.start(self)

    @cached_property
    def _kvouch(self) -> _Audit | None:
        """Reached only if a subclass has gone round `__init__`."""
        warn_unaudited(self)
        return None

    def poll(self, *args: Any, **kwargs: Any) -> Any:
        message = super().poll(*args, **kwargs)
        if message is not None:
            self._kvouch_hand_over((message,))
        return message

    def consume(self, *args: Any, **kwargs: Any) -> Any:
        messages = super().consume(*args, **kwargs)
        if messages:
            self._kvouch_hand_over(messages)
        return messages

    def commit(self, *args: Any, **kwargs: Any) -> Any:
        # One that waits does not call `on_commit`.
        offsets = super().commit(*args, **kwargs)
        if self._kvouch is not None:
            self._kvouch.committed(offsets)
        return offsets

    def close(self) -> None:
        # A close that fails leaves the consumer open, and so owes no goodbye.
        super().close()
        if self._kvouch is not None:
            self._kvouch.reporter.close()

    def __exit__(self, exc_type: Any, exc_value: Any, exc_traceback: Any) -> None:
        self.close()

    def _kvouch_hand_over(self, messages: Sequence[Message]) -> None:
        if (audit := self._kvouch) is not None:
            audit.learn_cluster(self)
            audit.session.enter(messages, _read)


class _Held(threading.local):
    """What the `poll` that runs on this thread has taken, and not yet deserialized."""

    records: list[Record | None] | None = None


class _DeserializingConsumer(confluent_kafka.DeserializingConsumer, _Consumer):  # type: ignore[misc]
    """Holds a record back until it is deserialized: if that fails, the application gets an exception in its place."""

    _kvouch_held: _Held

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Not in `__init__`, which a subclass may go round.
        consumer = super().__new__(cls, *args, **kwargs)
        consumer._kvouch_held = _Held()
        return consumer

    def poll(self, *args: Any, **kwargs: Any) -> Any:
        held, records = self._kvouch_held, list[Record | None]()
        outer, held.records = held.records, records
        try:
            message = super().poll(*args, **kwargs)
        finally:
            held.records = outer
        if records and (audit := self._kvouch) is not None:
            audit.learn_cluster(self)
            audit.session.enter(records, lambda record: record)
        return message

    def _kvouch_hand_over(self, messages: Sequence[Message]) -> None:
        if (records := self._kvouch_held.records) is None:
            super()._kvouch_hand_over(messages)
        else:
            records.extend(map(_read, messages))
