"""A producer of invoices and the consumer that writes them to a table, both of which run until they are killed.

Arguments: the bootstrap address, the database, a name for the topic, the group and the table, and a seed.
When a line comes on standard input, the consumer mishandles some invoices, and then prints which and how.
"""

import json
import random
import sqlite3
import sys
import threading
import time
from typing import Any
from urllib.parse import urlparse

import psycopg2
import pymysql
from confluent_kafka import Consumer, Producer

BUSY_KEYS = 300
FAULTY_KEYS = 60
KINDS = ["missing", "different", "stale", "unexpected"]
CUSTOMERS = ["Größe & Söhne", "O'Neill", 'say "hi"', "tab\there", "日本", "", None]

bootstrap, url, name, seed = sys.argv[1:]
chance = random.Random(seed)
producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
# By key: how the consumer mishandles its last record.
planted = {BUSY_KEYS + index: chance.choice(KINDS) for index in range(FAULTY_KEYS)}
wants_faults = threading.Event()


def connect() -> Any:
    if url.startswith("postgres:"):
        return psycopg2.connect(url)
    if url.startswith("mysql:"):
        return pymysql.connect(host="127.0.0.1", port=urlparse(url).port, user="root", database="shop")
    database = sqlite3.connect(url, timeout=60)
    database.execute("PRAGMA journal_mode = WAL")
    return database


def send(key: int, revision: int, *, deletes: bool = False, fault: str | None = None) -> None:
    invoice = {
        "invoiceId": key,
        "customer": chance.choice(CUSTOMERS),
        "amount": chance.randrange(-(10**4), 10**7) / 100,
        "issuedAt": f"2026-01-{chance.randint(1, 28):02} 10:00:{chance.randrange(60):02}",
        "revision": revision,
    }
    value = None if deletes else json.dumps(invoice, ensure_ascii=chance.random() < 0.5)
    producer.produce(name, key=str(key), value=value, headers={"fault": fault} if fault else None)


def produce() -> None:
    for revision in range(1, sys.maxsize):
        send(chance.randrange(BUSY_KEYS), revision, deletes=chance.random() < 0.1)
        if wants_faults.is_set():
            wants_faults.clear()
            for key, kind in planted.items():
                if kind != "missing":
                    send(key, 1)
                send(key, 2, deletes=kind == "unexpected", fault=kind)
        producer.poll(0)
        time.sleep(0.003)


def consume() -> None:
    database = connect()
    cursor, mark = database.cursor(), "?" if isinstance(database, sqlite3.Connection) else "%s"
    instant = "DATETIME" if url.startswith("mysql:") else "TIMESTAMP"
    cursor.execute(
        f"CREATE TABLE {name} (invoice_id BIGINT PRIMARY KEY, customer VARCHAR(40), amount DECIMAL(12, 2),"
        f" issued_at {instant}, revision INTEGER)"
    )
    consumer = Consumer(
        {"bootstrap.servers": bootstrap, "group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    )
    consumer.subscribe([name])
    mishandled = []
    while True:
        messages = consumer.consume(200, 0.2)
        for message in messages:
            key, fault = int(message.key()), dict(message.headers() or []).get("fault", b"").decode()
            if fault:
                mishandled.append([fault, message.partition(), message.offset()])
            if fault in ("", "different"):
                cursor.execute(f"DELETE FROM {name} WHERE invoice_id = {key}")
                if message.value() is not None:
                    invoice = json.loads(message.value())
                    invoice["amount"] += 1 if fault else 0
                    cursor.execute(f"INSERT INTO {name} VALUES ({', '.join([mark] * 5)})", list(invoice.values()))
        database.commit()
        if messages:
            consumer.commit(asynchronous=False)
        if len(mishandled) == FAULTY_KEYS:
            print(json.dumps(mishandled), flush=True)
            mishandled = []


threading.Thread(target=lambda: sys.stdin.readline() and wants_faults.set(), daemon=True).start()
threading.Thread(target=produce, daemon=True).start()
consume()
