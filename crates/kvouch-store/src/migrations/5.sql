ALTER TABLE kvouch_cluster DROP COLUMN epoch;

-- An id is the hash of a duty's name. Only whoever has made its last claim may write its results.
CREATE TABLE kvouch_duty (id BIGINT PRIMARY KEY, epoch BIGINT NOT NULL);

-- What instances tell one another. Its times are by the database's clock.
CREATE UNLOGGED TABLE kvouch_snapshot (
    duty BIGINT NOT NULL, part BIGINT NOT NULL, epoch BIGINT NOT NULL, taken_millis BIGINT NOT NULL, state BYTES NOT NULL,
    PRIMARY KEY (duty, part)
);
