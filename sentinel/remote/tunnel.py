"""Carries the command line's requests to a remote master, framed as on the local socket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from urllib3.exceptions import HTTPError

from sentinel.model.errors import Invalid
from sentinel.remote.client import Client


@contextmanager
def tunnelled(url: str, request: bytes) -> Iterator[BinaryIO]:
    if not (token := os.environ.get("SENTINEL_TOKEN")):
        hint = "set it to a token from `sentinel token create` on the master"
        raise Invalid("SENTINEL_URL is set, but SENTINEL_TOKEN is not", hint=hint)
    with (
        Client(url, token, ca_file=os.environ.get("SENTINEL_CA_FILE")) as client,
        client._open("POST", "operations", data=request) as reply,
    ):
        try:
            # Not buffered, or a reply would wait for those after it.
            yield cast(BinaryIO, reply.raw)
        except HTTPError:
            raise ConnectionResetError from None
