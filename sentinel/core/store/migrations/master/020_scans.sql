-- 1 once a scan that had not logged in has found it. Only then can such a scan show it fixed.
ALTER TABLE findings ADD COLUMN seen_remotely INTEGER NOT NULL DEFAULT 0;
-- Goes up with each decision about it, and when its severity changes.
ALTER TABLE findings ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
-- The date of each host's latest scan of each depth: full, remote or partial.
CREATE TABLE finding_scans (
    source TEXT NOT NULL,
    host TEXT NOT NULL,
    name TEXT NOT NULL,
    depth TEXT NOT NULL,
    scanned REAL NOT NULL,
    PRIMARY KEY (source, host, name, depth)
);
-- Reports' dates were not kept before. No scan is later than the import of its findings.
INSERT INTO finding_scans
SELECT source, host, name, 'partial', MAX(found) FROM findings GROUP BY source, host, name;
