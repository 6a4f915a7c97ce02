"""The values that the steps of one run share."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Key(str, Generic[T]):
    """The name of a kind of value in the store, with the type of those values."""


_TOKEN = Key[str]("token")


class Store:
    """Holds values by key and host. A value for the whole run has the empty string as its host."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], Any] = {}

    def put(self, key: Key[T], host: str, value: T) -> None:
        self._values[key, host] = value

    def get(self, key: Key[T], host: str = "") -> T | None:
        return self._values.get((key, host))

    def lock(self, name: str = "") -> contextlib.AbstractContextManager[None]:
        """Keep other processes out of a block. None shares this store."""
        return contextlib.nullcontext()

    def put_many(self, key: Key[T], values: Mapping[str, T]) -> None:
        for host, value in values.items():
            self.put(key, host, value)

    def get_many(self, key: Key[T], hosts: Iterable[str]) -> dict[str, T]:
        return {host: value for host in hosts if (value := self.get(key, host)) is not None}

    def token(self) -> str:
        """Return the secret that this run's listeners ask for. The first worker that needs it creates it."""
        with self.lock(_TOKEN):
            if not (token := self.get(_TOKEN)):
                self.put(_TOKEN, "", token := secrets.token_hex(16))
        return token
