-- Events that a rule has yet to judge, because their minion's pillar has yet to be rendered.
CREATE TABLE deferred_events (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    origin TEXT NOT NULL,
    event TEXT NOT NULL,
    -- As a JSON list: the minion's report, if it has judged the event by that rule.
    reports TEXT NOT NULL
);
CREATE INDEX deferred_events_in_order ON deferred_events (rule, origin, seq);
-- Counts of the findings whose notice has come, until one event announces them all.
CREATE TABLE finding_notices (
    what TEXT NOT NULL,
    minion TEXT NOT NULL,
    rank INTEGER NOT NULL,
    findings INTEGER NOT NULL,
    PRIMARY KEY (what, minion, rank)
);
