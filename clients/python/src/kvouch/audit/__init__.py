"""Makes Kafka clients send the receipts that `kvouch audit` reads."""

from collections.abc import Mapping
from typing import TypeVar, cast, get_origin

# Exit hooks run in reverse. This registers ours now, so that it follows those that the application registers later.
from kvouch.audit import _reporter  # noqa: F401
from kvouch.audit._settings import DEFAULT_MS, DEFAULT_TOPIC, Settings

__all__ = ["audited"]

_Client = TypeVar("_Client")


def audited(
    client: type[_Client],
    *,
    interval_ms: int = DEFAULT_MS,
    window_ms: int = DEFAULT_MS,
    receipts_topic: str = DEFAULT_TOPIC,
    receipts: Mapping[str, object] | None = None,
) -> type[_Client]:
    """Returns a subclass of a producer or consumer class, whose instances send receipts.

        producer = audited(confluent_kafka.Producer)({"bootstrap.servers": "localhost:9092"})
        consumer = audited(kafka.KafkaConsumer)("orders", group_id="billing")

    Args:
        client: A producer or consumer class of confluent-kafka or kafka-python, or a subclass of one.
        interval_ms: The time between receipts.
        window_ms: The width of an entry's window of timestamps.
        receipts_topic: Where receipts go.
        receipts: Settings of the receipts' producer, as the library spells them. They beat those that it inherits.

    Raises:
        TypeError: `client` is no such class, or is audited already.
    """
    client = get_origin(client) or client
    if hasattr(client, "_kvouch_settings"):
        raise TypeError(f"{client!r} is audited already")
    # Only the library in use need be installed.
    libraries = {base.__module__.partition(".")[0] for base in getattr(client, "__mro__", ())}
    bases: tuple[type, ...] = ()
    if libraries & {"cimpl", "confluent_kafka"}:
        from kvouch.audit import _confluent

        bases = _confluent.bases(client)
    elif "kafka" in libraries:
        from kvouch.audit import _kafka_python

        bases = _kafka_python.bases(client)
    if not bases:
        raise TypeError(f"{client!r} is not a producer or consumer class of confluent-kafka or kafka-python")
    settings = Settings.checked(interval_ms, window_ms, receipts_topic, receipts or {})
    return cast("type[_Client]", type(client.__name__, bases, {"_kvouch_settings": settings}))
