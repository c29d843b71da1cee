-- Which stretches of the log hold an event with each term.
CREATE TABLE event_terms (term TEXT NOT NULL, stretch INTEGER NOT NULL, PRIMARY KEY (term, stretch));
CREATE INDEX event_terms_by_age ON event_terms (stretch);
CREATE TABLE hourly (hour INTEGER NOT NULL, name TEXT NOT NULL, count INTEGER NOT NULL, PRIMARY KEY (hour, name));
-- By idempotency key. One with no answer is under way, or was cut off.
CREATE TABLE answers (key TEXT PRIMARY KEY, request TEXT NOT NULL, created REAL NOT NULL, answer TEXT);
CREATE INDEX answers_by_age ON answers (created);
