"""Uses librdkafka's C API as bindings do not: it copies a configuration, asks for no delivery reports, and forks.

It takes a topic and NAME=VALUE settings. The parent and its child each write five records, with clients of their own.
"""

import os
import sys
from ctypes import CDLL, c_size_t, c_void_p
from pathlib import Path

import confluent_kafka

PRODUCER, ANY_PARTITION, COPY = 0, -1, 2
NO_SIZE = c_size_t(0)

librdkafka = CDLL(str(next(Path(confluent_kafka.__file__).parent.parent.glob("confluent_kafka*/**/librdkafka*"))))


def handle(function: str, *args: object) -> c_void_p:
    call = getattr(librdkafka, f"rd_kafka_{function}")
    call.restype = c_void_p
    made = c_void_p(call(*args))
    assert made, function
    return made


def write_and_close(client: c_void_p) -> None:
    topic = handle("topic_new", client, sys.argv[1].encode(), None)
    for _ in range(5):
        assert librdkafka.rd_kafka_produce(topic, ANY_PARTITION, COPY, b"secret", c_size_t(6), None, NO_SIZE, None) == 0
    assert librdkafka.rd_kafka_flush(client, 150_000) == 0
    librdkafka.rd_kafka_topic_destroy(topic)
    librdkafka.rd_kafka_destroy(client)


original = handle("conf_new")
for setting in sys.argv[2:]:
    name, _, value = setting.encode().partition(b"=")
    assert librdkafka.rd_kafka_conf_set(original, name, value, None, NO_SIZE) == 0, setting
for_parent, for_child = handle("conf_dup", original), handle("conf_dup", original)
librdkafka.rd_kafka_conf_destroy(original)

# librdkafka itself is not safe to fork while a client runs.
write_and_close(handle("new", PRODUCER, for_parent, None, NO_SIZE))
if os.fork() == 0:
    write_and_close(handle("new", PRODUCER, for_child, None, NO_SIZE))
else:
    assert os.wait()[1] == 0
