from contextlib import closing

import pytest

from sentinel.core.secrets.masking import known_secrets

from support.vault import VaultServer


@pytest.fixture(autouse=True)
def forget_secrets():
    """What one test reads in this process must not be masked in the next."""
    yield
    known_secrets.cache_clear()


@pytest.fixture
def vault(machine, tmp_path, cleanup):
    return cleanup.enter_context(closing(VaultServer(tmp_path, machine)))
