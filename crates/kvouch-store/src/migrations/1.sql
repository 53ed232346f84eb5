CREATE TABLE kvouch_cluster (name BYTES PRIMARY KEY, epoch BIGINT NOT NULL);

-- A key is too long for an index where a group's name is, so its hash stands in for it.
CREATE TABLE kvouch_checkpoint (
    cluster BYTES NOT NULL, key_hash BYTES NOT NULL, key BYTES NOT NULL, version BIGINT NOT NULL, state BYTES NOT NULL,
    PRIMARY KEY (cluster, key_hash)
);

-- A series is the hash of a cluster, group and topic. Times are in minutes since 1970, spans in milliseconds, and rates
-- in thousandths of an offset a second.
CREATE TABLE kvouch_point_minute (
    series BIGINT NOT NULL, minute BIGINT NOT NULL, verdict BIGINT NOT NULL,
    lag BIGINT, age BIGINT, eta BIGINT, budget BIGINT, consumed BIGINT, produced BIGINT,
    PRIMARY KEY (series, minute)
) CLUSTERED;

CREATE TABLE kvouch_point_quarter (
    series BIGINT NOT NULL, minute BIGINT NOT NULL, verdict BIGINT NOT NULL,
    lag BIGINT, age BIGINT, eta BIGINT, budget BIGINT, consumed BIGINT, produced BIGINT,
    PRIMARY KEY (series, minute)
) CLUSTERED;

CREATE TABLE kvouch_trail (
    position SERIAL_KEY, id TEXT NOT NULL UNIQUE, cluster BYTES NOT NULL, at_millis BIGINT NOT NULL, kind TEXT NOT NULL,
    group_id BYTES, topic BYTES, json TEXT NOT NULL
);

CREATE INDEX kvouch_trail_by_time ON kvouch_trail (at_millis);

CREATE TABLE kvouch_outbox (
    position SERIAL_KEY, id TEXT NOT NULL, receiver BYTES NOT NULL, at_millis BIGINT NOT NULL, json TEXT NOT NULL,
    settled BIGINT NOT NULL DEFAULT 0,
    UNIQUE (id, receiver)
);

CREATE INDEX kvouch_outbox_waiting ON kvouch_outbox (receiver, position) WHERE settled = 0;
