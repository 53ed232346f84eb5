-- A hash of the receiver's URL and headers, by which a receiver that has been renamed is found.
ALTER TABLE kvouch_outbox ADD COLUMN fingerprint BIGINT NOT NULL DEFAULT 0;

-- A decision that was rejected, or whose record may have been applied twice. `record` is how it names its record. The
-- outcome is empty where it could not be read.
CREATE TABLE kvouch_doubt (
    run BIGINT NOT NULL, record TEXT NOT NULL, outcome TEXT NOT NULL, reason TEXT NOT NULL, is_open BIGINT NOT NULL,
    PRIMARY KEY (run, record, outcome, reason)
) CLUSTERED;
