import json

import pytest
import yaml
from click.testing import CliRunner

from cli.main import main
from tests.unit.webhook.pods import ALL, GPU, admit, checks, claim_object, container, pod

TEMPLATE = {"spec": pod(tolerations=[{"operator": "Exists"}])["spec"]}


def inject(manifest, *arguments):
    return CliRunner().invoke(main, ["inject", "-", *arguments], input=manifest)


def injected(*documents, arguments=()):
    result = inject(yaml.safe_dump_all(documents), "-o", "json", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def workload(kind, **spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "w"}, "spec": spec}


def test_one_pod_in_gives_that_pod_out_as_the_webhook_would_make_it():
    assert injected(pod()) == admit(pod())


def test_every_template_of_any_workload_is_mutated_even_when_yaml_shares_it():
    job = {"spec": {"template": TEMPLATE}}
    cron, jobs = injected(
        workload("CronJob", jobTemplate=job), workload("JobSet", replicatedJobs=[{"template": job}] * 2)
    )["items"]

    made = [cron["spec"]["jobTemplate"], *(job["template"] for job in jobs["spec"]["replicatedJobs"])]
    assert [checks(workload["spec"]["template"]) for workload in made] == [ALL] * 3


def test_a_daemon_set_is_checked_but_left_free():
    daemons, deployment = injected(*(workload(k, template=TEMPLATE) for k in ("DaemonSet", "Deployment")))[
        "items"
    ]

    assert checks(daemons["spec"]["template"]) == ALL
    assert "affinity" not in daemons["spec"]["template"]["spec"]
    assert "affinity" in deployment["spec"]["template"]["spec"]


def test_lists_keep_their_shape_and_other_objects_pass_through():
    other = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "b"}}
    listed = {"kind": "List", "items": [other, {"kind": "PodList", "items": [{"spec": pod()["spec"]}]}]}

    first, second = yaml.safe_load_all(inject(yaml.safe_dump_all([listed, None, other])).stdout)

    assert first["items"][0] == second == other
    assert checks(first["items"][1]["items"][0]) == ALL


def test_a_claim_counts_when_it_is_in_the_manifest_and_is_reported_when_not():
    user = pod(
        container(claims=[{"name": "g"}]), resourceClaims=[{"name": "g", "resourceClaimTemplateName": "t"}]
    )

    assert checks(injected(user, claim_object("t", "gpu.nvidia.com"))["items"][0]) == ALL
    alone = inject(json.dumps(user))
    assert checks(yaml.safe_load(alone.stdout)) == ALL
    assert "could not read the ResourceClaimTemplate t" in alone.stderr
    assert "add its claims and their templates to the input" in alone.stderr


def test_a_template_may_leave_its_container_unnamed():
    template = {"spec": {"containers": [{"image": "x", "resources": {"limits": {GPU: 1}}}]}}

    assert checks(injected(workload("Service", template=template))["spec"]["template"]) == ALL


def test_a_file_mode_stays_a_number_for_kubectl():
    result = inject("kind: A\nmodes: [0644, 0o644, '0o644']\n", "-o", "json")

    assert json.loads(result.stdout)["modes"] == [0o644, 0o644, "0o644"]


def test_a_limit_range_in_the_manifest_counts():
    cap = workload("LimitRange", limits=[{"type": "Container", "max": {GPU: 1}}])

    split = pod(container("a", {GPU: 1}), container("b", {GPU: 1}), annotations={"gpugate.io/run-in": "pod"})

    result = inject(yaml.safe_dump_all([cap, split]))

    assert "nvml is left out: a LimitRange" in result.stderr


def test_values_and_the_namespace_are_obeyed(tmp_path):
    values = tmp_path / "values.yaml"
    values.write_text("injection: {namespaces: {lab: {checks: {nvml: {enabled: false}}}}}")

    assert checks(injected(pod(), arguments=["--values", str(values), "-n", "lab"])) == ALL[1:]
    assert checks(injected(pod(), arguments=["--values", str(values)])) == ALL


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text", ["\n---\n" + yaml.safe_dump(pod()) + "---\n", json.dumps(pod(), indent="\t")]
)
def test_files_read_as_people_save_them(text, encoding):
    result = inject(text.replace("\n", "\r\n").encode(encoding), "-o", "json")

    assert json.loads(result.stdout) == admit(pod())


def test_text_stays_text_for_kubectl():
    manifest = "kind: ConfigMap\ndata: {a: '1e3', b: 'y', c: 2026-01-01T00:00:00Z, d: 12:30, e: =, 9000: é}\n"
    expected = {"a": "1e3", "b": "y", "c": "2026-01-01T00:00:00Z", "d": "12:30", "e": "=", "9000": "é"}

    assert json.loads(inject(manifest, "-o", "json").stdout)["data"] == expected
    assert "  a: '1e3'\n  b: 'y'\n" in inject(manifest).stdout


LAUGHS = "kind: A\na0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("# nothing\n", "holds no Kubernetes object"),
        ("a: [", "not a valid manifest"),
        ("kind: A\n---\nwords", "document 2 is not a Kubernetes object"),
        ("kind: Pod\nmetadata: {name: p}", "Pod p: spec: Field required"),
        ("kind: List\nitems: [1]", "not an object"),
        ("kind: ResourceClaim", "is malformed"),
        ("kind: A\nb: !!binary aGk=", "JSON has no bytes"),
        (json.dumps(pod(container(limits={GPU: "many"}))), "'many' is not a quantity"),
        (json.dumps(pod(annotations={"gpugate.io/checks": "x"})), "valid checks are nvml"),
        ("[" * 5000, "nested more than"),
        ("&a [*a]", "nested more than"),
        (LAUGHS, "expands to more than"),
        (" " * (9 << 20), "over the limit of 8 MiB"),
    ],
    ids=range(13),
)
def test_a_bad_manifest_is_refused_with_its_cause_and_prints_nothing(manifest, message):
    result = inject(manifest)

    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_what_kubectl_accepts_is_accepted():
    first, second = pod(), pod(container("other", {GPU: 2}))

    assert json.loads(inject(json.dumps(first) + "\n" + json.dumps(second), "-o", "json").stdout)[
        "items"
    ] == [
        admit(first),
        admit(second),
    ]
    assert json.loads(inject("kind:\tA", "-o", "json").stdout) == {"kind": "A"}
