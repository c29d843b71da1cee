from contextlib import closing

import pytest


@pytest.fixture
def serve(machine, cleanup):
    """Starts a stand-in on the test's machine."""
    return lambda kind, **options: cleanup.enter_context(closing(kind(**options)))
