-- Addresses with an accepted login. `first` began a run of logins with no gap of over a week.
CREATE TABLE familiar (
    -- In hexadecimal, so that a network is a range.
    key TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    first REAL NOT NULL,
    first_received REAL NOT NULL,
    last REAL NOT NULL,
    -- Of the last login.
    minion TEXT NOT NULL,
    account TEXT NOT NULL
);
