-- What a minion's own rules made of an event. Kept until the reactor comes to that event.
CREATE TABLE reports (event TEXT PRIMARY KEY, body TEXT NOT NULL);
