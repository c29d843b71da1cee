CREATE TABLE spool (
    lane TEXT NOT NULL,
    seq INTEGER NOT NULL,
    epoch TEXT NOT NULL,
    checksum INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (lane, seq)
);
-- Per lane: the last record written, acknowledged and deleted, and the bytes held.
CREATE TABLE lanes (
    lane TEXT PRIMARY KEY,
    written INTEGER NOT NULL,
    acknowledged INTEGER NOT NULL,
    deleted INTEGER NOT NULL,
    size INTEGER NOT NULL
);
CREATE TABLE beacons (
    name TEXT PRIMARY KEY,
    position TEXT,
    lines_read INTEGER NOT NULL DEFAULT 0,
    lines_matched INTEGER NOT NULL DEFAULT 0,
    source TEXT,
    problem TEXT
);
CREATE TABLE inbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    jid TEXT NOT NULL UNIQUE,
    effect TEXT NOT NULL,
    state TEXT NOT NULL,
    issued REAL NOT NULL,
    expires REAL NOT NULL,
    body BLOB,
    finished REAL,
    -- Where its return is in the spool.
    returned INTEGER
);
CREATE INDEX inbox_open ON inbox (effect, seq) WHERE finished IS NULL;
CREATE TABLE leases (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    state TEXT NOT NULL,
    changed REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX leases_by_subject ON leases (subject);
CREATE INDEX leases_open ON leases (state) WHERE state != 'ended';
CREATE TABLE releases (
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    released REAL NOT NULL,
    exempt_until REAL NOT NULL,
    PRIMARY KEY (kind, subject)
);
-- Addresses learned from the master or from its name, kept for when neither can be asked.
CREATE TABLE protected (source TEXT PRIMARY KEY, networks TEXT NOT NULL);
-- The parts of the schedule that are not in the settings, as JSON.
CREATE TABLE schedule_sources (source TEXT PRIMARY KEY, section TEXT NOT NULL);
CREATE TABLE schedule_runs (
    name TEXT PRIMARY KEY,
    timer TEXT,
    -- The run that has started and not yet ended.
    running TEXT,
    requested INTEGER NOT NULL DEFAULT 0
);
