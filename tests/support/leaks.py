"""Looks for a secret in all that a site has written down."""

import base64
from contextlib import closing

from sentinel.core.store.location import open_postgres


def _postgres_rows(url):
    with closing(open_postgres(url)) as store:
        tables = store.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        assert tables
        return "".join(str(store.query(f"SELECT * FROM {name}")) for (name,) in tables).encode()


def leaks(site, *secrets, also=()):
    """Returns the places that hold a secret, plain or encoded. SQLite's files are read as bytes, so
    freed pages and the write-ahead log count too."""
    nodes = (site.master, *site.minions.values())
    files = [path for node in nodes for path in (node.folder / "data").rglob("*") if path.is_file()]
    assert sum(path.suffix == ".db" for path in files) >= len(site.minions)
    places = {}
    for path in (*files, *(node.log_file for node in nodes), *also):
        places[path] = path.read_bytes()
    if (url := site.master.settings["store"]) != "sqlite":
        places["PostgreSQL"] = _postgres_rows(url)
    raws = [secret.encode() for secret in secrets]
    forms = [form for raw in raws for form in (raw, base64.b64encode(raw)[:-4], raw.hex().encode())]
    return [place for place, content in places.items() if any(map(content.__contains__, forms))]
