CREATE TABLE wave_claims (
    member TEXT PRIMARY KEY,
    run TEXT NOT NULL
);
