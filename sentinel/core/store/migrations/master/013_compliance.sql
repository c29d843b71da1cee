-- The latest result of each control.
CREATE TABLE compliance_results (
    minion TEXT NOT NULL,
    control TEXT NOT NULL,
    baseline TEXT NOT NULL,
    status TEXT NOT NULL,
    finding TEXT NOT NULL,
    since REAL NOT NULL,
    checked REAL NOT NULL,
    PRIMARY KEY (minion, control)
);
-- Only changes are kept.
CREATE TABLE compliance_history (
    minion TEXT NOT NULL,
    seq INTEGER NOT NULL,
    time REAL NOT NULL,
    control TEXT NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (minion, seq)
);
CREATE INDEX compliance_history_by_time ON compliance_history (time);
CREATE TABLE waivers (
    id TEXT PRIMARY KEY,
    control TEXT NOT NULL,
    expires REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE waived_minions (
    minion TEXT NOT NULL,
    waiver TEXT NOT NULL,
    PRIMARY KEY (minion, waiver)
);
