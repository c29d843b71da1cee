-- The share of its storage quota that a lane had used at some time.
CREATE TABLE quotas (
    minion TEXT NOT NULL,
    lane TEXT NOT NULL,
    used REAL NOT NULL,
    noted REAL NOT NULL,
    PRIMARY KEY (minion, lane)
);
