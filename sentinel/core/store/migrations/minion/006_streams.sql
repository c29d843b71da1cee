-- Which stream of the events lane each beacon writes to. `lanes` has a row for each stream.
CREATE TABLE beacon_streams (beacon TEXT PRIMARY KEY, stream INTEGER NOT NULL);
-- The event `seq` is sent only once the master has the event `other`, of another stream.
CREATE TABLE spool_waits (seq INTEGER NOT NULL, other INTEGER NOT NULL, PRIMARY KEY (seq, other));
INSERT INTO counters
    SELECT 'spooled before streams', COALESCE(MAX(seq), 0) FROM spool WHERE lane = 'events';
