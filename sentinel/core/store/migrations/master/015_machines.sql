-- Those that Sentinel made, and so may destroy. One with no id was asked for, and may exist.
CREATE TABLE machines (name TEXT PRIMARY KEY, provider TEXT NOT NULL, profile TEXT NOT NULL, id TEXT);
