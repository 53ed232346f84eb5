"""Produces or consumes records of 100 bytes as fast as a Python client can, and prints how many it has done so far.

Usage: LIBRARY produce|consume TOPIC RECORDS BOOTSTRAP GROUP plain|audited
"""

import sys
from collections.abc import Iterator

import confluent_kafka
import kafka

import kvouch

VALUE = b"x" * 100
BATCH = 500

library, role, topic, records, bootstrap, group, mode = sys.argv[1:]
total = int(records)


def chosen(client: type) -> type:
    return kvouch.audited(client) if mode == "audited" else client


def confluent_produce() -> Iterator[int]:
    with chosen(confluent_kafka.Producer)({"bootstrap.servers": bootstrap}) as producer:
        for sent in range(BATCH, total + 1, BATCH):
            for _ in range(BATCH):
                producer.produce(topic, VALUE)
            producer.poll(0)
            while len(producer) > 100 * BATCH:
                producer.poll(0.01)
            yield sent - len(producer)


def confluent_consume() -> Iterator[int]:
    config = {"bootstrap.servers": bootstrap, "group.id": group, "auto.offset.reset": "earliest"}
    # By default, a full queue stops the fetching for a second.
    with chosen(confluent_kafka.Consumer)({**config, "fetch.queue.backoff.ms": 1}) as consumer:
        consumer.subscribe([topic])
        done = 0
        while done < total:
            yield (done := done + len(consumer.consume(BATCH, 0.1)))


def kafka_python_produce() -> Iterator[int]:
    with chosen(kafka.KafkaProducer)(bootstrap_servers=bootstrap, linger_ms=5) as producer:
        for sent in range(BATCH, total + 1, BATCH):
            # Its queue has no limit, so records that are only queued would count.
            for future in [producer.send(topic, VALUE) for _ in range(BATCH)]:
                future.get()
            yield sent


def kafka_python_consume() -> Iterator[int]:
    config = {"bootstrap_servers": bootstrap, "group_id": group, "auto_offset_reset": "earliest"}
    with chosen(kafka.KafkaConsumer)(topic, **config) as consumer:
        done = 0
        while done < total:
            yield (done := done + sum(map(len, consumer.poll(1000, BATCH).values())))


LOADS = {
    ("confluent-kafka", "produce"): confluent_produce,
    ("confluent-kafka", "consume"): confluent_consume,
    ("kafka-python", "produce"): kafka_python_produce,
    ("kafka-python", "consume"): kafka_python_consume,
}

for count in LOADS[library, role]():
    print(count, flush=True)
