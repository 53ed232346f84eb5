"""A user's Python application: one client that takes the steps in a JSON plan, and prints the records that it saw.

The plan has `library`, `role`, `style` (a way of using that library), `topic`, `config` in the library's spelling,
`steps`, and `audited`: the keywords of `kvouch.audited`, or null for a plain client.
"""

import json
import logging
import sys
import time
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import confluent_kafka
import kafka
from confluent_kafka.error import ValueDeserializationError
from confluent_kafka.serialization import StringDeserializer, StringSerializer

import kvouch

Seen = tuple[int, int, int]

POISON = "poison"


def records(count: int) -> Iterator[tuple[str | None, str | None]]:
    """Keys and values, among them null and empty ones."""
    odd = [("key-0", None), ("", ""), (None, "größer")]
    return (odd[index] if index < len(odd) else (f"key-{index}", f"secret-{index}") for index in range(count))


def encode(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def unsigned_token(_: str) -> tuple[str, float]:
    expiry = time.time() + 3600
    parts = [{"alg": "none"}, {"sub": "alice", "exp": expiry}]
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts), expiry


class Client:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan, self.topic, self.style, self.config = plan, plan["topic"], plan["style"], plan["config"]
        self.seen: list[Seen] = []
        self.client: Any = None

    def open(self, plain: type, *args: Any, **kwargs: Any) -> None:
        audited = self.plan["audited"]
        self.client = (plain if audited is None else kvouch.audited(plain, **audited))(*args, **kwargs)
        assert isinstance(self.client, plain)

    def pause(self) -> None:
        sys.stdin.read()

    def close(self) -> None:
        self.client.__exit__(None, None, None)

    def forget(self) -> None:
        self.client = None


def seen_in(message: Any) -> Seen:
    assert message.error() is None, message.error()
    return message.partition(), -1 if message.offset() is None else message.offset(), message.timestamp()[1]


class ConfluentProducer(Client):
    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan)
        seen = self.seen
        self.note = lambda _, message: seen.append(seen_in(message))
        if self.config.get("sasl.mechanism") == "OAUTHBEARER":
            self.config["oauth_cb"] = unsigned_token
        if self.style == "serializing":
            self.open(confluent_kafka.SerializingProducer, {**self.config, "value.serializer": StringSerializer()})
        else:
            self.open(confluent_kafka.Producer, {**self.config, "on_delivery": self.note})

    def send(self, count: int) -> None:
        for index, (key, value) in enumerate(records(count)):
            # Every way to name a callback.
            if self.style == "serializing" or index % 5 == 0:
                self.client.produce(self.topic, key=key, value=value, on_delivery=self.note)
            elif index % 5 == 1:
                self.client.produce(self.topic, value, key, 0, self.note)
            elif index % 5 == 2:
                self.client.produce(self.topic, value, key)
            elif index % 5 == 3:
                self.client.produce_batch(self.topic, [{"key": key, "value": value, "callback": self.note}])
            else:
                self.client.produce_batch(self.topic, [{"key": key, "value": value}], on_delivery=self.note)
        assert self.client.flush() == 0

    def queue(self, count: int) -> None:
        for key, value in records(count):
            self.client.produce(self.topic, value, key)

    def oversized(self) -> None:
        with suppress(confluent_kafka.KafkaException):
            self.client.produce(self.topic, bytes(2_000_000))


class ConfluentConsumer(Client):
    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan)
        config = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 50, **self.config}
        if self.style == "serializing":
            self.open(confluent_kafka.DeserializingConsumer, {**config, "value.deserializer": self.deserialize})
        else:
            self.open(confluent_kafka.Consumer, config)
        self.client.subscribe([self.topic])

    @staticmethod
    def deserialize(data: bytes | None, context: Any) -> list[str | None]:
        value = StringDeserializer()(data, context)
        assert value != POISON
        return [value]

    def take(self, count: int) -> None:
        goal = len(self.seen) + count
        while len(self.seen) < goal:
            if self.style == "batch":
                self.seen += map(seen_in, self.client.consume(goal - len(self.seen), 0.1))
                continue
            with suppress(ValueDeserializationError):
                if (message := self.client.poll(0.1)) is not None:
                    self.seen.append(seen_in(message))

    def seek(self, offset: int) -> None:
        self.client.seek(confluent_kafka.TopicPartition(self.topic, 0, offset))

    def commit(self) -> None:
        self.client.commit(asynchronous=False)

    def fail_to_commit(self, offset: int) -> None:
        with suppress(confluent_kafka.KafkaException):
            too_large = confluent_kafka.TopicPartition(self.topic, 0, offset, "x" * 5000)
            assert self.client.commit(offsets=[too_large], asynchronous=False)[0].error is not None


class KafkaPythonProducer(Client):
    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan)
        serializer = {"value_serializer": encode} if self.style == "serializing" else {}
        self.open(kafka.KafkaProducer, **self.config, **serializer)

    def send(self, count: int) -> None:
        sends = [
            self.client.send(self.topic, value if self.style == "serializing" else encode(value), key=encode(key))
            for key, value in records(count)
        ]
        self.seen += ((sent.partition, sent.offset, sent.timestamp) for sent in (send.get() for send in sends))

    def oversized(self) -> None:
        with suppress(kafka.errors.KafkaError):
            self.client.send(self.topic, bytes(2_000_000)).get()


class KafkaPythonConsumer(Client):
    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan)
        deserializer = {"value_deserializer": lambda data: [data]} if self.style == "serializing" else {}
        config = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50, **self.config, **deserializer}
        self.partition = kafka.TopicPartition(self.topic, 0)
        self.open(kafka.KafkaConsumer, self.topic, **config)

    def take(self, count: int) -> None:
        goal = len(self.seen) + count
        while (left := goal - len(self.seen)) > 0:
            iterates = self.style == "single" or (self.style == "serializing" and left > 2)
            for record in [next(self.client)] if iterates else self.client.poll(1000, left).get(self.partition, []):
                assert type(record.value) in ((list,) if self.style == "serializing" else (bytes, type(None)))
                self.seen.append((record.partition, record.offset, record.timestamp))

    def seek(self, offset: int) -> None:
        self.client.seek(self.partition, offset)

    def commit(self) -> None:
        self.client.commit()

    def fail_to_commit(self, offset: int) -> None:
        with suppress(kafka.errors.OffsetMetadataTooLargeError):
            self.client.commit({self.partition: kafka.OffsetAndMetadata(offset, "x" * 5000, -1)})
            raise AssertionError("the commit was taken")


CLIENTS = {
    ("confluent-kafka", "producer"): ConfluentProducer,
    ("confluent-kafka", "consumer"): ConfluentConsumer,
    ("kafka-python", "producer"): KafkaPythonProducer,
    ("kafka-python", "consumer"): KafkaPythonConsumer,
}

if __name__ == "__main__":
    logging.basicConfig()
    plan = json.loads(sys.argv[1])
    application = CLIENTS[plan["library"], plan["role"]](plan)
    for step in plan["steps"]:
        name, *numbers = step.split()
        getattr(application, name)(*map(int, numbers))
    json.dump(application.seen, sys.stdout)
