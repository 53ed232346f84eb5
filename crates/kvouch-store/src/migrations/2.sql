-- A series is the hash of a cluster and topic. A lane is a group's name, or empty for the log and its producers.
CREATE TABLE kvouch_window (
    series BIGINT NOT NULL, start_millis BIGINT NOT NULL, lane BYTES NOT NULL, version BIGINT NOT NULL, state BYTES NOT NULL,
    PRIMARY KEY (series, start_millis, lane)
) CLUSTERED;
