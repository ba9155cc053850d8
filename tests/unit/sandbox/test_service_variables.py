"""The benchmarks run the services as local processes, which must be set up as the chart's pods are."""

from sandbox.tiers.local import service_variables
from tests.unit.monitoring.programs import of_kind, render


def test_a_local_service_gets_the_variables_of_its_pod():
    objects = render()
    workloads = of_kind(objects, "Deployment") | of_kind(objects, "DaemonSet")

    for component in ("agent", "controller", "runner", "webhook"):
        [container] = workloads[f"gpugate-{component}"]["spec"]["template"]["spec"]["containers"]
        fixed = {
            variable["name"]: variable["value"]
            for variable in container.get("env", ())
            if "value" in variable
        }
        assert service_variables(component) == fixed
