CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    started REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX runs_by_age ON runs (started);
CREATE INDEX runs_open ON runs (started) WHERE state = 'running';
