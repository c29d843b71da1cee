-- The schema of release 0.1.0.

-- A position is the running size of the log up to and including its event.
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    tag TEXT NOT NULL,
    time REAL NOT NULL,
    origin TEXT NOT NULL,
    data TEXT NOT NULL,
    received REAL NOT NULL,
    cause TEXT,
    depth INTEGER NOT NULL
);
CREATE TABLE cursors (name TEXT PRIMARY KEY, position INTEGER NOT NULL, token INTEGER NOT NULL);
-- The last record committed from each lane of each minion's spool.
CREATE TABLE marks (
    minion TEXT NOT NULL,
    lane TEXT NOT NULL,
    epoch TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (minion, lane)
);
CREATE TABLE keys (
    public TEXT PRIMARY KEY,
    minion TEXT NOT NULL,
    state TEXT NOT NULL,
    -- When this key replaced the minion's previous one.
    rotated REAL
);
CREATE INDEX keys_by_minion ON keys (minion);
CREATE TABLE jobs (jid TEXT PRIMARY KEY, created REAL NOT NULL, body TEXT NOT NULL);
CREATE INDEX jobs_by_age ON jobs (created);
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    jid TEXT NOT NULL,
    minion TEXT NOT NULL,
    state TEXT NOT NULL,
    expires REAL NOT NULL,
    -- 0 for containment, which is sent first.
    rank INTEGER NOT NULL,
    -- Equal for containment requests that ask for the same thing.
    likeness TEXT,
    UNIQUE (jid, minion)
);
CREATE INDEX outbox_queued ON outbox (minion, rank, seq) WHERE state = 'queued';
CREATE INDEX outbox_delivered ON outbox (minion, seq) WHERE state = 'delivered';
CREATE INDEX outbox_by_expiry ON outbox (expires) WHERE state = 'queued';
CREATE INDEX outbox_by_likeness ON outbox (likeness) WHERE likeness IS NOT NULL;
CREATE TABLE windows (
    rule TEXT NOT NULL,
    key TEXT NOT NULL,
    expires REAL NOT NULL,
    state TEXT NOT NULL,
    -- When an `absent` rule fires for this key, unless another event comes.
    due REAL,
    PRIMARY KEY (rule, key)
);
CREATE INDEX windows_due ON windows (due) WHERE due IS NOT NULL;
CREATE INDEX windows_by_expiry ON windows (expires);
CREATE TABLE leases (
    id TEXT PRIMARY KEY,
    minion TEXT NOT NULL,
    revision INTEGER NOT NULL,
    expires REAL NOT NULL,
    ended INTEGER NOT NULL,
    body TEXT NOT NULL,
    jid TEXT
);
CREATE INDEX leases_by_job ON leases (jid);
CREATE INDEX leases_by_minion ON leases (minion, ended, expires);

CREATE TABLE tickets (key TEXT PRIMARY KEY, id TEXT NOT NULL, seen REAL NOT NULL, body TEXT NOT NULL);

-- What each minion reported about itself when it last connected.
CREATE TABLE minions (minion TEXT PRIMARY KEY, grains TEXT NOT NULL);

CREATE TABLE mine (
    minion TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (minion, name)
);
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    started REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX runs_by_age ON runs (started);
CREATE INDEX runs_open ON runs (started) WHERE state = 'running';
CREATE TABLE evidence (
    id TEXT PRIMARY KEY,
    minion TEXT NOT NULL,
    label TEXT NOT NULL,
    -- What it counts against the minion's quota.
    charge INTEGER NOT NULL,
    received INTEGER NOT NULL,
    changed REAL NOT NULL,
    -- Set once all of it has arrived with the right hash.
    stored REAL
);
CREATE INDEX evidence_by_minion ON evidence (minion);
CREATE TABLE evidence_pieces (
    id TEXT NOT NULL,
    position INTEGER NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (id, position)
);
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
-- Each hash covers the one before it and the body, which holds the number too.
CREATE TABLE audit (seq INTEGER PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL);
-- The latest signed checkpoint, and the one that marks where retention has cut the trail.
CREATE TABLE audit_seals (purpose TEXT PRIMARY KEY, body TEXT NOT NULL);
-- The rules and playbooks as the trail last knew them.
CREATE TABLE audit_content (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX events_checkpoints ON events (position) WHERE tag = 'sentinel/audit/checkpoint';
-- What a minion's own rules made of an event. Kept until the reactor comes to that event.
CREATE TABLE reports (event TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE forwarders (
    name TEXT PRIMARY KEY,
    state TEXT NOT NULL DEFAULT 'new',
    sent INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    last_error_time REAL
);
-- Dead letters. Each holds a copy of its event, since retention may remove the original.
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
-- The messages that wait for each receiver of tickets and notices.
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
CREATE TABLE tokens (id TEXT PRIMARY KEY, hash TEXT NOT NULL, expires REAL NOT NULL, body TEXT NOT NULL);
-- Permission to enrol once. The digest is of a token's public half, or is a key's fingerprint.
CREATE TABLE invitations (
    digest TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    minion TEXT NOT NULL,
    expires REAL NOT NULL,
    inviter TEXT NOT NULL
);
-- The share of its storage quota that a lane had used at some time.
CREATE TABLE quotas (
    minion TEXT NOT NULL,
    lane TEXT NOT NULL,
    used REAL NOT NULL,
    noted REAL NOT NULL,
    PRIMARY KEY (minion, lane)
);
-- Which stretches of the log hold an event with each term.
CREATE TABLE event_terms (term TEXT NOT NULL, stretch INTEGER NOT NULL, PRIMARY KEY (term, stretch));
CREATE INDEX event_terms_by_age ON event_terms (stretch);
CREATE TABLE hourly (hour INTEGER NOT NULL, name TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (hour, name));
-- API requests, by idempotency key. One with no answer is under way, or was cut off.
CREATE TABLE answers (key TEXT PRIMARY KEY, request TEXT NOT NULL, created REAL NOT NULL, answer TEXT);
CREATE INDEX answers_by_age ON answers (created);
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
    -- When the next event about it is due.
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
-- The latest result of each control.
CREATE TABLE compliance_results (
    minion TEXT NOT NULL,
    control TEXT NOT NULL,
    baseline TEXT NOT NULL,
    status TEXT NOT NULL,
    finding TEXT NOT NULL,
    since REAL NOT NULL,
    checked REAL NOT NULL,
    PRIMARY KEY (minion, control)
);
-- Only changes are kept.
CREATE TABLE compliance_history (
    minion TEXT NOT NULL,
    seq INTEGER NOT NULL,
    time REAL NOT NULL,
    control TEXT NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (minion, seq)
);
CREATE INDEX compliance_history_by_time ON compliance_history (time);
CREATE TABLE waivers (
    id TEXT PRIMARY KEY,
    control TEXT NOT NULL,
    expires REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE waived_minions (
    minion TEXT NOT NULL,
    waiver TEXT NOT NULL,
    PRIMARY KEY (minion, waiver)
);
CREATE TABLE wave_claims (
    member TEXT PRIMARY KEY,
    run TEXT NOT NULL
);
-- Machines that Sentinel made, and so may destroy. One with no id was requested, and may exist.
CREATE TABLE machines (name TEXT PRIMARY KEY, provider TEXT NOT NULL, profile TEXT NOT NULL, id TEXT);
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
-- On a central master: each region's minions, as the region last reported them.
CREATE TABLE regional_minions (
    syndic TEXT NOT NULL,
    minion TEXT NOT NULL,
    connected INTEGER NOT NULL,
    PRIMARY KEY (syndic, minion)
);
-- On a regional master: the jobs that came from the central one, with the ids that they have there.
CREATE TABLE central_jobs (jid TEXT PRIMARY KEY, theirs TEXT NOT NULL);
-- One row. The link to the central master is up if `trouble` is empty.
CREATE TABLE central_link (master TEXT PRIMARY KEY, since REAL NOT NULL, trouble TEXT);
