-- Each hash covers the one before it and the body, which holds the number too.
CREATE TABLE audit (seq INTEGER PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL);
-- The latest checkpoint, and the seal that says how far retention has gone.
CREATE TABLE audit_seals (purpose TEXT PRIMARY KEY, body TEXT NOT NULL);
-- The rules and playbooks as the trail last knew them.
CREATE TABLE audit_content (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX events_checkpoints ON events (position) WHERE tag = 'sentinel/audit/checkpoint';
