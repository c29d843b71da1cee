-- When an `absent` rule fires for this key, unless another event comes.
ALTER TABLE windows ADD COLUMN due REAL;
CREATE INDEX windows_due ON windows (due) WHERE due IS NOT NULL;
ALTER TABLE leases ADD COLUMN jid TEXT;
CREATE INDEX leases_by_job ON leases (jid);
CREATE INDEX events_by_cause ON events (cause) WHERE cause IS NOT NULL;

-- Why each rule that matched an event's tag did not fire on it.
CREATE TABLE verdicts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    event TEXT NOT NULL,
    received REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX verdicts_by_event ON verdicts (event);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    rule TEXT,
    kind TEXT NOT NULL,
    expires REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX approvals_pending ON approvals (rule, kind) WHERE state = 'pending';
CREATE INDEX approvals_by_expiry ON approvals (state, expires);

-- One row for each action and each budget that it counts against.
CREATE TABLE spending (
    budget TEXT NOT NULL,
    jid TEXT NOT NULL,
    minion TEXT NOT NULL,
    -- Until then it counts as an action. Containment counts as a minion for as long as it lasts.
    until REAL NOT NULL,
    effect TEXT NOT NULL,
    PRIMARY KEY (budget, jid, minion)
);
CREATE INDEX spending_by_age ON spending (budget, until);

-- Pauses and silences.
CREATE TABLE restraints (id TEXT PRIMARY KEY, body TEXT NOT NULL);
