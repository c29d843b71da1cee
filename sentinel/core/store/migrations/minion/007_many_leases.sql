-- Leases gain only indexes, so that `sentinel lease` still works on a store that is not migrated.
CREATE INDEX leases_by_expiry ON leases (kind, json_extract(body, '$.lease.expires'))
    WHERE state != 'ended' AND json_valid(body);
CREATE INDEX leases_by_boot
    ON leases (kind, json_extract(body, '$.boot'), json_extract(body, '$.boot_deadline'))
    WHERE state != 'ended' AND json_valid(body);
CREATE INDEX leases_ended ON leases (changed) WHERE state = 'ended';
CREATE INDEX releases_by_end ON releases (exempt_until);
-- The rule that a job comes from, if any. Rules take turns.
ALTER TABLE inbox ADD COLUMN rule TEXT;
-- A pause refuses a rule's jobs up to this place in the inbox. An empty rule stands for all.
CREATE TABLE paused_jobs (rule TEXT PRIMARY KEY, upto INTEGER NOT NULL, reason TEXT NOT NULL);
