-- Jobs of one lane go in order, and lanes share a minion's page. See control/jobs/lanes.py.
ALTER TABLE outbox ADD COLUMN lane TEXT NOT NULL DEFAULT '';
-- The rule whose pause holds the job. Empty if no pause does.
ALTER TABLE outbox ADD COLUMN rule TEXT NOT NULL DEFAULT '';
-- What the job acts on, if a job in another lane may have to follow it.
ALTER TABLE outbox ADD COLUMN subject TEXT NOT NULL DEFAULT '';
-- The jobs that wait already share one lane, and so keep their order.
UPDATE outbox SET lane = '>' WHERE state IN ('held', 'queued');
-- When a held job was last approved. A release before then does not cancel it.
ALTER TABLE jobs ADD COLUMN granted REAL;
DROP INDEX outbox_queued;
CREATE INDEX outbox_queued ON outbox (minion, lane, rank, seq) WHERE state = 'queued';
CREATE INDEX outbox_by_subject ON outbox (subject, minion, lane)
WHERE state = 'queued' AND subject != '';
-- A rule's queued jobs up to `last_seq` are not sent, and are being held for approval.
-- An empty rule stands for all rules.
CREATE TABLE recalls (rule TEXT PRIMARY KEY, last_seq INTEGER NOT NULL, why TEXT NOT NULL);
-- Rules' actions whose targets are slow to resolve. `recalled` says why one must be held.
CREATE TABLE unresolved_actions (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    recalled TEXT NOT NULL DEFAULT '',
    body TEXT NOT NULL
);
CREATE INDEX unresolved_actions_by_rule ON unresolved_actions (rule, seq);

-- How many rows of `spending` have an `until` later than `counted_at`.
CREATE TABLE spending_totals (
    budget TEXT PRIMARY KEY,
    actions INTEGER NOT NULL,
    counted_at REAL NOT NULL
);
CREATE INDEX spending_by_minion ON spending (budget, minion, until);

-- Goes up with each new approval, and with each job that is added to one.
ALTER TABLE approvals ADD COLUMN seq INTEGER NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD COLUMN actions INTEGER NOT NULL DEFAULT 0;
DROP INDEX approvals_pending;
CREATE INDEX approvals_pending ON approvals (rule, kind, seq) WHERE state = 'pending';
CREATE INDEX approvals_in_order ON approvals (seq) WHERE state = 'pending';
-- A person's vote on a storm of approvals, and how far it has been applied.
CREATE TABLE storm_votes (
    id TEXT PRIMARY KEY,
    created REAL NOT NULL,
    done INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX storm_votes_open ON storm_votes (created) WHERE done = 0;

ALTER TABLE leases ADD COLUMN kind TEXT NOT NULL DEFAULT '';
ALTER TABLE leases ADD COLUMN rule TEXT NOT NULL DEFAULT '';
-- The subject, without a suffix that a person may leave out.
ALTER TABLE leases ADD COLUMN name TEXT NOT NULL DEFAULT '';
CREATE INDEX leases_by_name ON leases (name) WHERE ended = 0;
CREATE INDEX leases_by_expiry ON leases (ended, expires, id);

-- How many bytes had been stored about events when the log had reached a position, and the last
-- rows that this counts. See control/eventlog/footprint.py.
CREATE TABLE log_footprint (
    position INTEGER PRIMARY KEY,
    bytes INTEGER NOT NULL,
    verdict INTEGER NOT NULL,
    job INTEGER NOT NULL,
    stretch INTEGER NOT NULL
);

-- The new columns repeat parts of JSON bodies, which control/migrated_rows.py reads.
INSERT INTO counters SELECT 'migrated rows', 1
WHERE EXISTS (SELECT 1 FROM outbox) OR EXISTS (SELECT 1 FROM approvals)
OR EXISTS (SELECT 1 FROM leases);
