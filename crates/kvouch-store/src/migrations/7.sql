-- A hash of the receiver's URL and headers, by which a receiver that has been renamed is found.
ALTER TABLE kvouch_outbox ADD COLUMN fingerprint BIGINT NOT NULL DEFAULT 0;
