import pytest

from tests.unit.paging.fleet import receiver


@pytest.fixture
def server():
    with receiver() as server:
        yield server
