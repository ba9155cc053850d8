import pytest

from tests.unit.monitoring.programs import OPERATOR, render


@pytest.fixture(scope="session")
def chart():
    """The default chart, for a cluster with the Prometheus Operator."""
    return render({}, *OPERATOR)
