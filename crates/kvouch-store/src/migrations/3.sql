-- A run is `planned` until its cohort is whole, then `open`, then `closed`. Its revision counts the changes of its document,
-- and its batches those of its log.
CREATE TABLE kvouch_run (
    number SERIAL_KEY, id TEXT NOT NULL UNIQUE, topic TEXT NOT NULL, phase TEXT NOT NULL,
    revision BIGINT NOT NULL, batches BIGINT NOT NULL, document TEXT NOT NULL
);

-- The large parts of a run: `cohort` and `evidence`.
CREATE TABLE kvouch_run_part (run BIGINT NOT NULL, name TEXT NOT NULL, content BYTES NOT NULL, PRIMARY KEY (run, name));

CREATE TABLE kvouch_cohort (
    run BIGINT NOT NULL, kafka_partition BIGINT NOT NULL, kafka_offset BIGINT NOT NULL,
    event_id TEXT, event_type TEXT, business_key_hash TEXT, timestamp_millis BIGINT,
    PRIMARY KEY (run, kafka_partition, kafka_offset)
) CLUSTERED;

CREATE INDEX kvouch_cohort_by_event ON kvouch_cohort (run, event_id) WHERE event_id IS NOT NULL;

-- A decision outside the cohort has the partition -1, and a hash for its offset. A row without an outcome assigns an owner.
-- `arrival` orders the rows that were received in one millisecond.
CREATE TABLE kvouch_decision (
    run BIGINT NOT NULL, kafka_partition BIGINT NOT NULL, kafka_offset BIGINT NOT NULL, digest BIGINT NOT NULL,
    outcome TEXT, consumer_group TEXT, owner TEXT, decided_at_millis BIGINT, received_at_millis BIGINT NOT NULL,
    event_id TEXT, reason TEXT, attempt BIGINT, business_key_hash TEXT, event_type TEXT, schema_version TEXT, logged_at TEXT,
    arrival BIGINT,
    PRIMARY KEY (run, kafka_partition, kafka_offset, digest)
) CLUSTERED;

CREATE TABLE kvouch_watch (cluster BYTES PRIMARY KEY, until_millis BIGINT NOT NULL);

CREATE VIEW kafka_recovery_cohort_event AS
SELECT r.id AS recovery_run_id,
    COALESCE(c.event_id, r.topic || ':' || c.kafka_partition || ':' || c.kafka_offset) AS event_id,
    r.topic, c.kafka_partition, c.kafka_offset, c.event_type, c.business_key_hash, c.timestamp_millis
FROM kvouch_cohort c JOIN kvouch_run r ON r.number = c.run WHERE r.phase <> 'planned';

CREATE VIEW kafka_recovery_decision_log AS
SELECT r.id AS recovery_run_id,
    COALESCE(c.event_id, r.topic || ':' || c.kafka_partition || ':' || c.kafka_offset, d.event_id) AS event_id,
    r.topic, c.kafka_partition, c.kafka_offset, COALESCE(c.event_type, d.event_type) AS event_type,
    d.outcome, d.reason, d.owner, d.consumer_group, d.attempt, d.business_key_hash, d.schema_version,
    d.decided_at_millis, d.received_at_millis, d.logged_at
FROM kvouch_decision d JOIN kvouch_run r ON r.number = d.run
LEFT JOIN kvouch_cohort c ON c.run = d.run AND c.kafka_partition = d.kafka_partition AND c.kafka_offset = d.kafka_offset
WHERE d.outcome IS NOT NULL;
