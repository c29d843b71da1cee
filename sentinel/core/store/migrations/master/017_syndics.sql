-- On a central master: each region's minions, as it last told of them.
CREATE TABLE regional_minions (
    syndic TEXT NOT NULL,
    minion TEXT NOT NULL,
    connected INTEGER NOT NULL,
    PRIMARY KEY (syndic, minion)
);
-- On a regional master: the jobs that came from the central one, with the ids that they have there.
CREATE TABLE central_jobs (jid TEXT PRIMARY KEY, theirs TEXT NOT NULL);
-- One row. With no trouble, the link is up.
CREATE TABLE central_link (master TEXT PRIMARY KEY, since REAL NOT NULL, trouble TEXT);
