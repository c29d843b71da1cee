-- Leave to enrol once. The digest is of a token's public half, or is a key's fingerprint.
CREATE TABLE invitations (
    digest TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    minion TEXT NOT NULL,
    expires REAL NOT NULL,
    inviter TEXT NOT NULL
);
-- When this key took the place of the minion's last one.
ALTER TABLE keys ADD COLUMN rotated REAL;
