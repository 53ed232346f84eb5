"""Takes a topic, a file with a reason, and a broker. Prints each outcome for one record, from offset 7."""

import sys
from pathlib import Path

import confluent_kafka
import kafka

from kvouch.recovery import Decision, Outcome

topic, reason_file, bootstrap = sys.argv[1:]
reason = Path(reason_file).read_bytes().decode() + "\ud83d"

confluent = confluent_kafka.Consumer({"bootstrap.servers": bootstrap, "group.id": topic, "enable.auto.commit": False})
confluent.assign([confluent_kafka.TopicPartition(topic, 0, 7)])
records = confluent.consume(3, timeout=60)
confluent.close()

plain = kafka.KafkaConsumer(bootstrap_servers=bootstrap, consumer_timeout_ms=60_000)
plain.assign([kafka.TopicPartition(topic, 0)])
plain.seek(kafka.TopicPartition(topic, 0), 10)
records += [next(plain) for _ in range(4)]
plain.close()

for offset, (record, outcome) in enumerate(zip(records, Outcome, strict=True), 7):
    decision = Decision(
        record,
        run_id="run",
        group="sink",
        outcome=outcome,
        attempt=2,
        reason=reason,
        owner="logistics",
        event_id=f"e-{offset}",
        event_type="Moved",
        business_key_hash="17be",
        schema_version="v2",
    )
    print(f"INFO {decision.to_log_line()}" if offset % 2 else decision.to_json())
