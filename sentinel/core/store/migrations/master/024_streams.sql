-- The last record committed from each stream of each minion's spool. A stream's number is in the
-- top bits of its sequence numbers.
ALTER TABLE marks RENAME TO lane_marks;
CREATE TABLE marks (
    minion TEXT NOT NULL,
    lane TEXT NOT NULL,
    stream INTEGER NOT NULL,
    epoch TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (minion, lane, stream)
);
INSERT INTO marks SELECT minion, lane, seq >> 56, epoch, seq FROM lane_marks;
DROP TABLE lane_marks;
