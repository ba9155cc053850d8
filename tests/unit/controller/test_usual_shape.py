"""What the fleet tells each node: the usual shape of its type."""

import pytest

from gpugate.api.report import Shape
from gpugate.fleet.supply import Inventory
from tests.unit.controller.model import Model


def fleet(*nodes):
    """Each node is an instance type, a model and its count of ports."""
    model = Model(len(nodes))
    for name, (kind, gpu, ports) in zip(list(model.views), nodes, strict=True):
        model.edit_node(name, instance_type=kind)
        model.edit_record(name, inventory=Inventory(model=gpu), shape=Shape(gpus=8, ports=ports))
    return model


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([("big", 8)], 8),
        ([("big", 4), ("big", 4), ("big", 8)], None),  # one with an extra card sets no standard
        ([("small", 8), ("small", 8)], None),
        ([("", 8), ("", 8)], None),
    ],
)
def test_a_node_is_compared_with_most_of_its_own_type(others, expected):
    model = fleet((others[0][0] and "big", "H100", 4), *((kind, "H100", ports) for kind, ports in others))

    assert getattr(model.spec().usual_shape, "ports", None) == expected
