CREATE TABLE masters (
    id INTEGER PRIMARY KEY,
    beats INTEGER NOT NULL,
    about TEXT NOT NULL
);
CREATE TABLE presence (
    master INTEGER NOT NULL,
    minion TEXT NOT NULL,
    vitals TEXT NOT NULL,
    PRIMARY KEY (master, minion)
);
CREATE TABLE confirmations (
    master INTEGER PRIMARY KEY,
    request INTEGER NOT NULL,
    minions TEXT NOT NULL
);
CREATE TABLE timers (
    name TEXT PRIMARY KEY,
    timer TEXT NOT NULL,
    jid TEXT NOT NULL
);
