-- A position is the running size of the log up to and including its event.
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tag TEXT NOT NULL,
    time REAL NOT NULL,
    origin TEXT NOT NULL,
    data TEXT NOT NULL,
    received REAL NOT NULL,
    cause TEXT,
    depth INTEGER NOT NULL
);
CREATE TABLE cursors (name TEXT PRIMARY KEY, position INTEGER NOT NULL, token INTEGER NOT NULL);
-- The last record committed from each lane of each minion's spool.
CREATE TABLE marks (
    minion TEXT NOT NULL,
    lane TEXT NOT NULL,
    epoch TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (minion, lane)
);
CREATE TABLE keys (public TEXT PRIMARY KEY, minion TEXT NOT NULL, state TEXT NOT NULL);
CREATE INDEX keys_by_minion ON keys (minion);
CREATE TABLE jobs (jid TEXT PRIMARY KEY, created REAL NOT NULL, body TEXT NOT NULL);
CREATE INDEX jobs_by_age ON jobs (created);
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    jid TEXT NOT NULL,
    minion TEXT NOT NULL,
    state TEXT NOT NULL,
    expires REAL NOT NULL,
    -- 0 for containment, which is sent first.
    rank INTEGER NOT NULL,
    -- Equal for containment requests that ask for the same thing.
    likeness TEXT,
    UNIQUE (jid, minion)
);
CREATE INDEX outbox_queued ON outbox (minion, rank, seq) WHERE state = 'queued';
CREATE INDEX outbox_delivered ON outbox (minion, seq) WHERE state = 'delivered';
CREATE INDEX outbox_by_expiry ON outbox (expires) WHERE state = 'queued';
CREATE INDEX outbox_by_likeness ON outbox (likeness) WHERE likeness IS NOT NULL;
CREATE TABLE windows (
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    expires REAL NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (rule, key)
);
CREATE INDEX windows_by_expiry ON windows (expires);
CREATE TABLE leases (
    id TEXT PRIMARY KEY,
    minion TEXT NOT NULL,
    revision INTEGER NOT NULL,
    expires REAL NOT NULL,
    ended INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX leases_by_minion ON leases (minion, ended, expires);

CREATE TABLE tickets (key TEXT PRIMARY KEY, id TEXT NOT NULL, seen REAL NOT NULL, body TEXT NOT NULL);

-- Each minion's own word, as of its last connection.
CREATE TABLE minions (minion TEXT PRIMARY KEY, grains TEXT NOT NULL);

CREATE TABLE mine (
    minion TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (minion, name)
);
