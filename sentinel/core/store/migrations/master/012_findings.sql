CREATE TABLE findings (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    host TEXT NOT NULL,
    address TEXT NOT NULL,
    name TEXT NOT NULL,
    minion TEXT,
    -- The minions that an ambiguous host may be. This and cves are words with spaces between.
    candidates TEXT NOT NULL,
    test TEXT NOT NULL,
    port TEXT NOT NULL,
    package TEXT NOT NULL,
    -- 0 is critical.
    rank INTEGER NOT NULL,
    title TEXT NOT NULL,
    cves TEXT NOT NULL,
    found REAL NOT NULL,
    deadline REAL,
    -- When the rules are next told of it.
    notice REAL,
    fixed REAL,
    accepted_until REAL,
    accepted_by TEXT,
    reason TEXT
);
CREATE INDEX findings_by_host ON findings (source, host);
CREATE INDEX findings_by_minion ON findings (minion);
CREATE INDEX findings_in_order ON findings (rank, host, id);
CREATE INDEX findings_to_tell ON findings (notice) WHERE accepted_until IS NULL;
CREATE INDEX findings_accepted ON findings (accepted_until) WHERE accepted_until IS NOT NULL;
CREATE INDEX findings_fixed ON findings (fixed) WHERE fixed IS NOT NULL;
CREATE TABLE finding_pages (
    import_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    arrived REAL NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (import_id, number)
);
CREATE TABLE finding_imports (
    id TEXT PRIMARY KEY,
    sealed REAL NOT NULL,
    ended REAL,
    progress TEXT NOT NULL
);
