"""Fixtures that the tiers share. `cluster` comes from the conftest of each tier that has one."""

import pytest

from sandbox.stage import Stage


@pytest.fixture
def stage(cluster):
    """The demo's helpers. The pods of the namespaces that it makes are gone when the test ends."""
    stage = Stage(cluster)
    yield stage
    stage.delete_namespaces()


@pytest.fixture
def new_namespace(stage):
    return stage.namespace


@pytest.fixture
def namespace(stage):
    """One that is opted in."""
    return stage.namespace()
