CREATE TABLE evidence (
    id TEXT PRIMARY KEY,
    minion TEXT NOT NULL,
    label TEXT NOT NULL,
    -- What it counts against the minion's quota.
    charge INTEGER NOT NULL,
    received INTEGER NOT NULL,
    changed REAL NOT NULL,
    -- Set once all of it has arrived with the right hash.
    stored REAL
);
CREATE INDEX evidence_by_minion ON evidence (minion);
CREATE TABLE evidence_pieces (
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (id, position)
);
