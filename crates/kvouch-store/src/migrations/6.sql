-- Reads that one instance makes for another. Ids are random, and times are by the database's clock.
CREATE UNLOGGED TABLE kvouch_runner (id BIGINT PRIMARY KEY, heard_millis BIGINT NOT NULL);

-- The partitions that Kafka's coordinator has dealt to a runner.
CREATE UNLOGGED TABLE kvouch_dealt (
    cluster BYTES NOT NULL, topic BYTES NOT NULL, runner BIGINT NOT NULL REFERENCES kvouch_runner ON DELETE CASCADE,
    partitions BYTES NOT NULL, PRIMARY KEY (cluster, topic, runner)
);

CREATE UNLOGGED TABLE kvouch_errand (
    id BIGINT PRIMARY KEY, runner BIGINT NOT NULL, asked_millis BIGINT NOT NULL, question BYTES NOT NULL, answer BYTES
);
