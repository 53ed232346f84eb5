"""Audited clients of kafka-python.

It has no hooks for serialized values, commits or the cluster's id, so those come from private names. Where a version
lacks one, receipts only say less.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError
from kafka.serializer import Deserializer

from kvouch.audit._ledger import Record
from kvouch.audit._receipt import Identity, Kind, Role
from kvouch.audit._reporter import Reporter, warn_unaudited
from kvouch.audit._session import Session
from kvouch.audit._settings import Dialect, Settings

_DEFAULTS = {
    "acks": "all",
    # Readers count a repeated receipt once, so this would only cost a round trip and a permission.
    "enable_idempotence": False,
    "max_in_flight_requests_per_connection": 1,
    "bootstrap_timeout_ms": 15_000,
    "max_block_ms": 15_000,
    # A missing topic is asked for, and logged, this often.
    "retry_backoff_ms": 250,
    "allow_auto_create_topics": False,
    "metrics_enabled": False,
}

DIALECT = Dialect(
    client_id="client_id",
    defaults={name: value for name, value in _DEFAULTS.items() if name in KafkaProducer.DEFAULT_CONFIG},
    inherited=(
        *("bootstrap_servers", "client_dns_lookup", "api_version", "proxy_url", "socks5_proxy"),
        *("security_", "ssl_", "sasl_"),
    ),
    harmless=(
        *("client_dns_lookup", "proxy_url", "socks5_proxy", "security_", "sasl_mechanism"),
        *("ssl_cafile", "ssl_crlfile", "ssl_ciphers", "ssl_check_hostname"),
    ),
    servers=("bootstrap_servers",),
    protocol="security_protocol",
    forbidden=("transactional_id", "key_serializer", "value_serializer"),
)


def bases(client: type) -> tuple[type, ...]:
    for plain, audited in ((KafkaProducer, _Producer), (KafkaConsumer, _Consumer)):
        if issubclass(client, plain):
            return (audited,) if client is plain else (client, audited)
    return ()


class _Courier:
    def __init__(self, config: dict[str, Any]) -> None:
        self._outcomes: SimpleQueue[object] = SimpleQueue()
        self._producer = KafkaProducer(**config)
        # Or it would close itself at exit, before the last receipts.
        with suppress(AttributeError):
            self._producer._unregister_cleanup()
        # Version 3.0 takes this setting, but does not pass it on.
        with suppress(AttributeError, KeyError):
            self._producer._metadata.config["allow_auto_create_topics"] = config["allow_auto_create_topics"]

    def send(self, topic: str, key: bytes, value: bytes) -> None:
        sent = self._producer.send(topic, value, key)
        sent.add_callback(lambda _: self._outcomes.put(None)).add_errback(self._outcomes.put)

    def outcomes(self, patience_s: float) -> list[object]:
        outcomes = []
        with suppress(Empty):
            outcomes.append(self._outcomes.get(timeout=patience_s))
            while True:
                outcomes.append(self._outcomes.get_nowait())
        return outcomes

    def close(self) -> None:
        # It raises if receipts are left, which have been given up by now.
        with suppress(Exception):
            self._producer.close(timeout=0.5)


def _reporter(settings: Settings, identity: Identity, config: dict[str, Any], cluster: object) -> Reporter:
    courier = partial(_Courier, settings.receipts_producer(DIALECT, config, identity.session))
    return Reporter(Session(identity, settings), courier, lambda: getattr(cluster, "cluster_id", None) or "")


def _crc(value: object) -> int | None:
    """None for what is not bytes."""
    try:
        return 0 if value is None else crc32(value)  # type: ignore[arg-type]
    except (TypeError, BufferError):
        return None


def _read_acknowledged(acknowledged: tuple[Any, int | None]) -> Record:
    sent, crc = acknowledged
    timestamp = -1 if sent.timestamp is None else sent.timestamp
    return sent.topic, sent.partition, sent.offset, timestamp, sent.serialized_key_size, sent.serialized_value_size, crc


def _on_done(session: Session, topic: str, crc: int | None, result: object) -> None:
    if isinstance(result, BaseException):
        session.failed(topic)
    else:
        session.enter(((result, crc),), _read_acknowledged)


class _Producer(KafkaProducer):  # type: ignore[misc]
    _kvouch_settings: ClassVar[Settings]
    _kvouch_is_collected = False

    def __init__(self, **config: Any) -> None:
        self._kvouch = None
        self._kvouch_serialized = threading.local()
        super().__init__(**config)
        identity = Identity(
            Role.PRODUCER,
            self.config["client_id"],
            idempotent=bool(self.config.get("enable_idempotence")),
            transactional=bool(self.config.get("transactional_id")),
        )
        self._kvouch = reporter = _reporter(self._kvouch_settings, identity, config, getattr(self, "_metadata", None))
        # In a cycle a finalizer runs before `__del__`, which still sends.
        reporter.start(None if type(self).__del__ is _Producer.__del__ else self)

    @cached_property
    def _kvouch(self) -> Reporter | None:
        """Reached only if a subclass has gone round `__init__`."""
        warn_unaudited(self)
        return None

    def send(self, topic: str, value: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self._kvouch is None:
            return super().send(topic, value, *args, **kwargs)
        try:
            future, crc = self._kvouch_send(topic, value, *args, **kwargs)
        except KafkaError:
            self._kvouch.session.failed(topic)
            raise
        future.add_both(partial(_on_done, self._kvouch.session, topic, crc))
        return future

    def _kvouch_send(self, topic: str, value: Any, *args: Any, **kwargs: Any) -> tuple[Any, int | None]:
        """Also returns the checksum of the value as it is sent."""
        if self.config["value_serializer"] is None:
            return super().send(topic, value, *args, **kwargs), _crc(value)
        self._kvouch_serialized.crcs = crcs = list[int | None]()
        future = super().send(topic, value, *args, **kwargs)
        # The key's, then the value's.
        return future, crcs[1] if len(crcs) == 2 else None

    def close(self, *args: Any, **kwargs: Any) -> None:
        # A close that times out leaves the producer sending, and so owes no goodbye.
        super().close(*args, **kwargs)
        if self._kvouch is not None:
            self._kvouch.end(Kind.GOODBYE)
            if not self._kvouch_is_collected:
                self._kvouch.wait()

    def __del__(self) -> None:
        # The library closes it now, on whichever thread the collector has stopped.
        self._kvouch_is_collected = True
        try:
            super().__del__()
        finally:
            # It changes nothing after a goodbye.
            if self._kvouch is not None:
                self._kvouch.end(Kind.REPORT)

    def _serialize(self, *args: Any) -> Any:
        serialized = super()._serialize(*args)
        if self._kvouch is not None and self.config["value_serializer"] is not None:
            getattr(self._kvouch_serialized, "crcs", []).append(_crc(serialized))
        return serialized


class _Deserialized(NamedTuple):
    """Carries a checksum from the deserializer to where the record is handed over."""

    value: object
    crc: int | None


class _ChecksummingDeserializer(Deserializer):  # type: ignore[misc]
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def deserialize(self, *args: Any) -> _Deserialized:
        inner, data = self._inner, args[-1]
        return _Deserialized(inner.deserialize(*args) if isinstance(inner, Deserializer) else inner(data), _crc(data))

    def close(self) -> None:
        if isinstance(self._inner, Deserializer):
            self._inner.close()


def _crc_of(record: Any) -> int | None:
    value = record.value
    return value.crc if type(value) is _Deserialized else _crc(value)


def _read_polled(record: Any) -> Record:
    return _read_received(record, _crc_of(record))


def _read_received(record: Any, crc: int | None) -> Record:
    return (
        record.topic,
        record.partition,
        record.offset,
        -1 if record.timestamp is None else record.timestamp,
        record.serialized_key_size,
        record.serialized_value_size,
        crc,
    )


def _unwrap(record: Any) -> Any:
    return record._replace(value=record.value.value) if type(record.value) is _Deserialized else record


def _on_commit_response(session: Session, handle: Callable[..., object], offsets: Any, *args: Any) -> object:
    with suppress(Exception):
        for topic, partitions in args[-1].topics:
            for partition, error_code in partitions:
                if error_code == 0:
                    session.committed(topic, partition, offsets[topic, partition].offset)
    return handle(offsets, *args)


class _Consumer(KafkaConsumer):  # type: ignore[misc]
    _kvouch_settings: ClassVar[Settings]
    _kvouch_deserializes = False
    _kvouch_is_iterating = False
    #: The checksums of what the iterator last polled, by topic, partition and offset.
    _kvouch_crcs: Mapping[tuple[str, int, int], int | None] = {}

    def __init__(self, *topics: str, **config: Any) -> None:
        self._kvouch = None
        self._kvouch_deserializes = bool(config.get("group_id")) and config.get("value_deserializer") is not None
        if self._kvouch_deserializes:
            config["value_deserializer"] = _ChecksummingDeserializer(config["value_deserializer"])
        super().__init__(*topics, **config)
        if not self.config["group_id"]:
            return
        identity = Identity(
            Role.CONSUMER,
            self.config["client_id"],
            self.config["group_id"],
            read_committed=self.config.get("isolation_level") in ("read_committed", "READ_COMMITTED", 1),
            starts_at_latest=self.config["auto_offset_reset"] == "latest",
        )
        cluster = getattr(getattr(self, "_client", None), "cluster", None)
        self._kvouch = reporter = _reporter(self._kvouch_settings, identity, config, cluster)
        reporter.start(self)
        # Every commit passes here, also those at a rebalance and at close, for which there is no callback.
        with suppress(AttributeError):
            handle = self._coordinator._handle_offset_commit_response
            self._coordinator._handle_offset_commit_response = partial(_on_commit_response, reporter.session, handle)

    @cached_property
    def _kvouch(self) -> Reporter | None:
        """Reached only if a subclass has gone round `__init__`."""
        warn_unaudited(self)
        return None

    def poll(self, *args: Any, **kwargs: Any) -> Any:
        batches = super().poll(*args, **kwargs)
        if self._kvouch is None:
            return batches
        if self._kvouch_is_iterating:
            # The iterator polls ahead, and drops the rest at a seek, a pause or a close.
            self._kvouch_crcs = {
                (one.topic, one.partition, one.offset): _crc_of(one) for records in batches.values() for one in records
            }
        for records in batches.values():
            if not self._kvouch_is_iterating:
                self._kvouch.session.enter(records, _read_polled)
            if self._kvouch_deserializes:
                records[:] = map(_unwrap, records)
        return batches

    def __next__(self) -> Any:
        self._kvouch_is_iterating = True
        try:
            record = super().__next__()
        finally:
            self._kvouch_is_iterating = False
        if self._kvouch is not None:
            self._kvouch.session.enter((record,), self._kvouch_read_iterated)
        # It is still wrapped if a subclass has gone round `poll`.
        return _unwrap(record) if self._kvouch_deserializes else record

    def _kvouch_read_iterated(self, record: Any) -> Record:
        return _read_received(record, self._kvouch_crcs.get((record.topic, record.partition, record.offset)))

    def close(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().close(*args, **kwargs)
        finally:
            if self._kvouch is not None:
                self._kvouch.close()
