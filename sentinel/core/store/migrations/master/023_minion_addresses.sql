-- Where the last connection of each minion or regional master came from.
CREATE TABLE minion_addresses (
    minion TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    -- The address in hexadecimal, so that a network is a range.
    key TEXT NOT NULL
);
CREATE INDEX minion_addresses_by_key ON minion_addresses (key);
