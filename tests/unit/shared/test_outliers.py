import pytest

from gpugate.api.speeds import Metric
from gpugate.fleet.outliers import Reading, outliers, record


def node(*figures, metric=Metric.TENSOR, kind="H100 700W"):
    return [Reading(f"GPU-{index}", kind, metric, figure) for index, figure in enumerate(figures)]


def after(*runs, fleet=()):
    known = {}
    for readings in runs:
        known = record(known, readings, lambda kind, metric: fleet if kind == "H100 700W" else ())
    return [f"{outlier.part} {outlier.message}" for outlier in outliers(known)]


HEALTHY, ONE_SLOW = node(100, 100, 100, 100), node(100, 100, 85, 97)


@pytest.mark.parametrize(
    ("runs", "fleet", "found"),
    [
        ([ONE_SLOW] * 2, (), ["GPU-2 15% slower than its siblings in BF16 products"]),
        ([node(88)] * 2, [100] * 4, ["GPU-0 12% slower than the fleet in BF16 products"]),
        ([node(100)] * 3 + [node(93)] * 9, (), ["GPU-0 7% slower than it was in BF16 products"]),
        (
            [node(25, 25, 25, 12.5, metric=Metric.TO_GPU)] * 2,
            (),
            ["GPU-3 50% slower than its siblings in copies from the host"],
        ),
        ([ONE_SLOW], (), []),  # seen once
        ([ONE_SLOW, HEALTHY, ONE_SLOW], (), []),
        ([ONE_SLOW, ONE_SLOW, HEALTHY], (), []),  # repaired
        ([node(100, 100, 50)] * 2, [100] * 3, []),  # too few peers
        ([node(25, 25, 25, 20, metric=Metric.TO_GPU)] * 2, (), []),
        ([HEALTHY] * 3 + [node(70, 70, 70, 70, kind="H100 400W")] * 2, [100] * 9, []),
    ],
)
def test_an_outlier_is_far_enough_under_enough_peers_twice(runs, fleet, found):
    assert after(*runs, fleet=fleet) == found


@pytest.mark.parametrize(("copies", "blamed"), [(25, ["mlx5_0"]), (12, ["GPU-0", "GPU-0"]), (None, [])])
def test_an_adapter_is_blamed_only_if_its_gpus_host_copies_are_sound(copies, blamed):
    adapters = [
        Reading(f"mlx5_{at}", "400", Metric.RDMA, 24 if at else 10, (f"GPU-{at}",)) for at in range(4)
    ]
    host = [
        reading
        for metric in (Metric.TO_GPU, Metric.FROM_GPU)
        for reading in node(copies, 25, 25, 25, metric=metric)
    ]

    assert [line.split()[0] for line in after(*[adapters + (host if copies else [])] * 2)] == blamed
