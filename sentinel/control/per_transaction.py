"""What is read once in a transaction, however many jobs the transaction handles."""

from collections.abc import Callable
from typing import Generic, TypeVar

from sentinel.core.store.database import Transaction

Value = TypeVar("Value")


class PerTransaction(Generic[Value]):
    """Keeps a value for the current transaction. It needs no lock: one runs at a time."""

    def __init__(self, make: Callable[[Transaction], Value]) -> None:
        self._make = make
        self._current: tuple[Transaction, Value] | None = None

    def __call__(self, tx: Transaction) -> Value:
        if not self._current or self._current[0] is not tx:
            self._current = tx, self._make(tx)
        return self._current[1]
