"""Writes two orders whose schemas' ids are in headers, and then serves those schemas until it is killed.

The registry that the other tests use gives schemas no GUID, so this one stands in for it.
Arguments: the bootstrap address, the port to serve on, and the topic.
"""

import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

bootstrap, port, topic = sys.argv[1:]
schemas: dict[str, dict[str, object]] = {}


class Registry(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        guid = str(uuid.UUID(int=len(schemas) + 1))
        schemas[guid] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer({**schemas[guid], "id": len(schemas), "guid": guid})

    def do_GET(self) -> None:
        self.answer(schemas[self.path.split("?")[0].removeprefix("/schemas/guids/")])

    def answer(self, body: dict[str, object]) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", int(port)), Registry).serve_forever).start()
registry = SchemaRegistryClient({"url": f"http://127.0.0.1:{port}"})
producer = Producer({"bootstrap.servers": bootstrap})
settings = {"schema.id.serializer": header_schema_id_serializer, "subject.name.strategy": lambda *_: topic}
fields = [{"name": "id", "type": "long"}, {"name": "rate", "type": "float"}]
serializers = [
    AvroSerializer(registry, json.dumps({"type": "record", "name": "Order", "fields": fields}), conf=settings),
    JSONSerializer(json.dumps({"title": "Order", "type": "object"}), registry, conf=settings),
]
for order, serialize in enumerate(serializers, 1):
    context = SerializationContext(topic, MessageField.VALUE, [])
    value = serialize({"id": order, "rate": 0.1}, context)
    producer.produce(topic, key=str(order), value=value, headers=context.headers, partition=0)
producer.flush(60)
