"""Fixtures that the tiers share. `cluster` comes from the conftest of each tier that has one."""

import pytest

from gpugate.core import names


@pytest.fixture
def new_namespace(cluster):
    """Makes namespaces, opted in unless told otherwise, whose pods are gone when the test ends."""
    made = []

    def make(*, opted_in=True, labels=None):
        opt_in = {names.PREFLIGHT_LABEL: names.PREFLIGHT_ENABLED} if opted_in else {}
        made.append(cluster.create_namespace(labels={**opt_in, **(labels or {})}))
        return made[-1]

    yield make
    for name in made:
        cluster.delete_namespace(name)


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()
