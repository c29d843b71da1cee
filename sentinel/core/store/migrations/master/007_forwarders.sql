CREATE TABLE forwarders (
    name TEXT PRIMARY KEY,
    state TEXT NOT NULL DEFAULT 'new',
    sent INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    last_error_time REAL
);
-- Each holds its event, which retention may take from the log.
CREATE TABLE dead_letters (
    forwarder TEXT NOT NULL,
    id TEXT NOT NULL,
    time REAL NOT NULL,
    reason TEXT NOT NULL,
    event TEXT NOT NULL,
    again INTEGER NOT NULL,
    PRIMARY KEY (forwarder, id)
);
CREATE INDEX dead_letters_by_age ON dead_letters (forwarder, time);
-- What each receiver of tickets and notices is to be told.
CREATE TABLE messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    receiver TEXT NOT NULL,
    id TEXT NOT NULL,
    ticket TEXT NOT NULL,
    state TEXT NOT NULL,
    due REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    -- When it was last sent with no clear answer.
    unclear REAL,
    reference TEXT,
    error TEXT,
    body TEXT NOT NULL,
    UNIQUE (receiver, id)
);
CREATE INDEX messages_due ON messages (receiver, due) WHERE state = 'queued';
CREATE INDEX messages_by_ticket ON messages (ticket);
CREATE INDEX tickets_by_id ON tickets (id);
