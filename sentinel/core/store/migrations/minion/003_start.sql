-- The schema of release 0.1.0.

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
    returned INTEGER,
    -- For a job that one of this minion's rules started: its cause.
    own BLOB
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
-- What an integrity beacon knows of each path, as msgpack.
CREATE TABLE integrity_files (
    beacon TEXT NOT NULL,
    folder TEXT NOT NULL,
    name TEXT NOT NULL,
    -- 1 if it was last seen to differ from its baseline; -1 if it is rightly absent.
    drifted INTEGER NOT NULL,
    history BLOB NOT NULL,
    PRIMARY KEY (beacon, folder, name)
);
-- The paths for which a beacon wants a record of Sentinel's own writes.
CREATE TABLE watched_paths (
    beacon TEXT NOT NULL,
    path TEXT NOT NULL,
    -- The same place, with no link in it.
    real_path TEXT NOT NULL,
    hash_limit INTEGER NOT NULL,
    PRIMARY KEY (beacon, path)
);
-- Kept until the beacon has taken them in.
CREATE TABLE own_writes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    beacon TEXT NOT NULL,
    mark BLOB NOT NULL
);
-- The rules, pauses and silences that the master last sent. One row at most.
CREATE TABLE orders (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE windows (
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    expires REAL NOT NULL,
    state TEXT NOT NULL,
    due REAL,
    PRIMARY KEY (rule, key)
);
CREATE INDEX windows_by_expiry ON windows (expires);
-- The events that windows refer to; the spool may have deleted them.
CREATE TABLE sightings (id TEXT PRIMARY KEY, expires REAL NOT NULL, body BLOB NOT NULL);
CREATE INDEX sightings_by_expiry ON sightings (expires);
-- One row for each action and each budget that it counts against.
CREATE TABLE spending (budget TEXT NOT NULL, until REAL NOT NULL);
CREATE INDEX spending_by_budget ON spending (budget, until);
