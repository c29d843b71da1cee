"""The parts that both daemons use. None of them knows whether it runs on a master or a minion.

`config` reads settings and YAML, `store` is the database, `render` runs Jinja, `targeting` chooses
minions, `secrets` fetches and masks secrets, `guards` holds the safety checks, and `jobs` and
`schedule` are the shared halves of those features. `regexes` runs users' patterns. Each single file
is one mechanism: threads (`workers`), `backoff`, `http`, `atomic_write`, the minion's `spool`.
Start with `config/settings.py`.
"""
