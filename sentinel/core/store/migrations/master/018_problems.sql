-- The health problems that are open now, of the master and of each minion.
CREATE TABLE problems (
    origin TEXT NOT NULL,
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    since REAL NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (origin, source, key)
);
-- The last job that opened, updated or closed a problem's ticket.
CREATE TABLE problem_tickets (ticket TEXT PRIMARY KEY, body TEXT NOT NULL);
-- The names of the beacons that each minion ran when it was last connected, as JSON.
CREATE TABLE minion_beacons (minion TEXT PRIMARY KEY, names TEXT NOT NULL);
