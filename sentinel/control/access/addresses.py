"""The address that each minion and regional master last connected from."""

from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Transaction
from sentinel.model.network import Address, Network, address_key, key_range

#: A restore can revoke a key without going through the keyring.
_ACCEPTED = "minion IN (SELECT minion FROM keys WHERE state = 'accepted')"


def has_changed(db: Reader, minion: str, address: Address | None) -> bool:
    if address is None:
        return False
    sql = "SELECT key FROM minion_addresses WHERE minion = ?"
    return bool(scalar(db, sql, minion, default="") != address_key(address))


def store_if_changed(tx: Transaction, minion: str, address: Address | None) -> None:
    """Store a changed address, unless the minion's key was deleted since it connected."""
    accepted = "SELECT 1 FROM keys WHERE minion = ? AND state = 'accepted'"
    if address and has_changed(tx, minion, address) and tx.query(accepted, minion):
        key = address_key(address)
        tx.upsert("minion_addresses", {"minion": minion}, address=str(address), key=key)


class StoredAddresses:
    """Looks the addresses up in the store, so that those of other masters' minions count too."""

    def __init__(self, db: Reader) -> None:
        self._db = db

    def first_in(self, network: Network) -> tuple[str, str] | None:
        rows = self._db.query(
            "SELECT minion, address FROM minion_addresses "
            f"WHERE key BETWEEN ? AND ? AND {_ACCEPTED} ORDER BY key LIMIT 1",
            *key_range(network),
        )
        return (rows[0][0], rows[0][1]) if rows else None

    def count(self) -> int:
        sql = f"SELECT COUNT(DISTINCT key) FROM minion_addresses WHERE {_ACCEPTED}"
        return int(scalar(self._db, sql))
