-- What an integrity beacon knows of each path, as msgpack.
CREATE TABLE integrity_files (
    beacon TEXT NOT NULL,
    folder TEXT NOT NULL,
    name TEXT NOT NULL,
    -- 1 if it was last seen to differ from its baseline; -1 if it is rightly absent.
    drifted INTEGER NOT NULL,
    history BLOB NOT NULL,
    PRIMARY KEY (beacon, folder, name)
);
-- Where a beacon wants to hear of Sentinel's own writes.
CREATE TABLE watched_paths (
    beacon TEXT NOT NULL,
    path TEXT NOT NULL,
    -- The same place, with no link in it.
    real_path TEXT NOT NULL,
    hash_limit INTEGER NOT NULL,
    PRIMARY KEY (beacon, path)
);
-- Kept until the beacon has taken them in.
CREATE TABLE own_writes (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    beacon TEXT NOT NULL,
    mark BLOB NOT NULL
);
