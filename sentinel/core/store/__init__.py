"""The database of a master (SQLite or PostgreSQL) or a minion (SQLite).

Start with `database.py`, for transactions and notices of changes. `schema.py` opens and migrates a
store, and the tables are in `migrations/`.
"""
