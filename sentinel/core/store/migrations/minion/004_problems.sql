-- The minion's open health problems, in the same form as the master's.
CREATE TABLE problems (
    origin TEXT NOT NULL,
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    since REAL NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (origin, source, key)
);
-- Why a beacon's current settings are refused. Its last good version may still run.
ALTER TABLE beacons ADD COLUMN refusal TEXT;
