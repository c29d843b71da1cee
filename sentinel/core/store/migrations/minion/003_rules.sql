-- The master's last orders: rules, pauses and silences. One row at most.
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
-- The events that windows refer to; the spool may have let them go.
CREATE TABLE sightings (id TEXT PRIMARY KEY, expires REAL NOT NULL, body BLOB NOT NULL);
CREATE INDEX sightings_by_expiry ON sightings (expires);
-- One row for each action and each budget that it counts against.
CREATE TABLE spending (budget TEXT NOT NULL, until REAL NOT NULL);
CREATE INDEX spending_by_budget ON spending (budget, until);
-- For a job that one of this minion's rules started: its cause.
ALTER TABLE inbox ADD COLUMN own BLOB;
