"""Writes one order in each format to a topic, with Confluent's serializers and a registry.

Arguments: the bootstrap address, the registry's URL, and the topic. Order N has the amount N.25, and all else alike.
"""

import datetime
import decimal
import json
import sys
from base64 import b64encode

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

bootstrap, url, topic = sys.argv[1:]
registry, producer = SchemaRegistryClient({"url": url}), Producer({"bootstrap.servers": bootstrap})
PLACED = datetime.datetime(2026, 3, 1, 12, 30, 0, 250000, datetime.timezone.utc)
ADDRESS = {"city": "Köln"}
# The subject is named after the topic unless the serializer is told otherwise, and a subject has one format.
SETTINGS = {"subject.name.strategy": lambda context, _: context.topic}


def context(subject: str) -> SerializationContext:
    return SerializationContext(subject, MessageField.VALUE)


def avro(order: int, more_fields: list[dict[str, object]]) -> bytes:
    """With logical types, and a reference to another schema."""
    address = {"type": "record", "name": "Address", "fields": [{"name": "city", "type": "string"}]}
    registry.register_schema("address", Schema(json.dumps(address), "AVRO"))
    fields = [
        {"name": "orderId", "type": "long"},
        *more_fields,
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "placedAt", "type": ["null", {"type": "long", "logicalType": "timestamp-micros"}]},
        {"name": "address", "type": "Address" if more_fields else address},
    ]
    text = json.dumps({"type": "record", "name": "Order", "fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("Address", "address", 1)] if more_fields else [])
    value = {"orderId": order, "amount": decimal.Decimal(f"{order}.25"), "placedAt": PLACED, "address": ADDRESS}
    return AvroSerializer(registry, schema, conf=SETTINGS)(value, context("avro"))


def protobuf(order: int) -> bytes:
    """The order is the second message of its file."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="order.proto", package="shop", syntax="proto3")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    file.message_type.add(name="Address").field.add(name="city", number=1, type=field.TYPE_STRING)
    fields = file.message_type.add(name="Order").field
    fields.add(name="order_id", number=1, type=field.TYPE_INT64)
    fields.add(name="amount", number=2, type=field.TYPE_DOUBLE)
    fields.add(name="placed_at", number=3, type=field.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    fields.add(name="address", number=4, type=field.TYPE_MESSAGE, type_name=".shop.Address")
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    kind = message_factory.GetMessageClass(added.message_types_by_name["Order"])
    value = kind(order_id=order, amount=order + 0.25, placed_at=PLACED, address=ADDRESS)
    return ProtobufSerializer(kind, registry, SETTINGS)(value, context("protobuf"))


def plain(order: int) -> dict[str, object]:
    return {"OrderID": order, "amount": order + 0.25, "placed_at": "2026-03-01T13:30:00.25+01:00", "address": ADDRESS}


def json_schema(order: int) -> bytes:
    schema = json.dumps({"title": "Order", "type": "object", "properties": {"amount": {"type": "number"}}})
    return JSONSerializer(schema, registry, conf=SETTINGS)(plain(order), context("json"))


def connect(order: int) -> str:
    """As Connect's JsonConverter writes it."""
    logical = "org.apache.kafka.connect.data."
    fields = [
        {"field": "order_id", "type": "int64"},
        {"field": "amount", "type": "bytes", "name": logical + "Decimal", "parameters": {"scale": "2"}},
        {"field": "placed_at", "type": "int64", "name": logical + "Timestamp"},
        {"field": "address", "type": "struct", "fields": [{"field": "city", "type": "string"}]},
    ]
    amount = b64encode((order * 100 + 25).to_bytes(2, "big")).decode()
    payload = {"order_id": order, "amount": amount, "placed_at": int(PLACED.timestamp() * 1000), "address": ADDRESS}
    return json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": payload})


added_field = {"name": "channel", "type": "string", "default": "web"}
values = [avro(1, []), avro(2, [added_field]), protobuf(3), json_schema(4), connect(5), json.dumps(plain(6))]
for index, value in enumerate(values):
    producer.produce(topic, key=str(index + 1), value=value, partition=0)
sys.exit(producer.flush(60))
