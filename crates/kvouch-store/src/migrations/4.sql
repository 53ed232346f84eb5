-- A run's replay. `driver` counts those who have taken it up, and only the last may write.
CREATE TABLE kvouch_replay (run BIGINT PRIMARY KEY, driver BIGINT NOT NULL, document TEXT NOT NULL);

-- Where each batch that was republished lies, and which of the cohort's records it has. `number` orders a run's batches.
CREATE TABLE kvouch_replay_batch (
    run BIGINT NOT NULL, number BIGINT NOT NULL, topic TEXT NOT NULL, kafka_partition BIGINT NOT NULL,
    first_offset BIGINT NOT NULL, end_offset BIGINT NOT NULL, sources BYTES NOT NULL,
    PRIMARY KEY (run, number)
);

CREATE INDEX kvouch_replay_batch_by_place ON kvouch_replay_batch (run, topic, kafka_partition, end_offset);
