-- The severity of the message's ticket: 0 is info, 4 is critical.
ALTER TABLE messages ADD COLUMN priority INTEGER NOT NULL DEFAULT 2;
-- On the monotonic clock of the master that delivers, which resets it when it starts.
ALTER TABLE messages ADD COLUMN not_before REAL NOT NULL DEFAULT 0;
-- How many times the receiver has refused the message.
ALTER TABLE messages ADD COLUMN refusals INTEGER NOT NULL DEFAULT 0;
-- A JSON list of the recipients that have the message, while others refuse it.
ALTER TABLE messages ADD COLUMN reached TEXT NOT NULL DEFAULT '[]';
DROP INDEX messages_due;
CREATE INDEX messages_by_priority ON messages (receiver, priority DESC, due) WHERE state = 'queued';
CREATE INDEX messages_waiting ON messages (receiver, ticket, seq) WHERE state = 'queued';
CREATE INDEX messages_opened ON messages (receiver, ticket, seq) WHERE reference IS NOT NULL;
-- How many tickets each group of similar alerts has opened lately, and its storm ticket, if any.
CREATE TABLE ticket_rates (
    name TEXT PRIMARY KEY,
    seen REAL NOT NULL,
    level REAL NOT NULL,
    storm TEXT
);
