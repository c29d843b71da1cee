-- Each key, token and invitation that stopped being valid, in order. Masters copy these rows to a
-- file outside the store, so that a restored store learns of the later ones.
CREATE TABLE revocations (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    replacement TEXT NOT NULL
);
CREATE INDEX revocations_by_subject ON revocations (subject);
-- The encrypted original of each job return that has secrets masked in the event log.
CREATE TABLE sealed_returns (
    event TEXT PRIMARY KEY,
    created REAL NOT NULL,
    body TEXT NOT NULL
);
