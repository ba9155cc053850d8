"""Which pod has which GPU, from a kubelet that grpcio plays."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from gpugate.api.findings import Finding, Part
from gpugate.api.names import Condition
from gpugate.api.report import Report
from gpugate.hardware.nvml.judges import resets_alone
from gpugate.kube.pod_resources import list_pod_devices
from gpugate.kube.protobuf import encode
from gpugate.util.errors import GpugateError
from monitor.agent.cluster import view_gpunode
from monitor.agent.host import Host
from monitor.agent.publish.report import ReportWriter
from monitor.agent.users import DeviceUsers, GpuPod, read_gpu_pod
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.hardware.sysfs import adapter_address, write

GPU, SLICE = "nvidia.com/gpu", "MIG-00000000-1111-2222-3333-444444444444"


def given(kind, *ids):
    if kind == "gpu.nvidia.com":
        return encode(5, *(encode(4, encode(2, kind), encode(4, device_id)) for device_id in ids))
    return encode(2, encode(1, kind), *(encode(2, device_id) for device_id in ids))


class Kubelet:
    def __init__(self, rig):
        self.rig, self.listed, self.pods, self.uuids = rig, [], [], rig.machine.uuids()
        self.host = Host(rig.machine.root)
        self.users = DeviceUsers(rig.settings, self.host, rig.monitor.facts)
        rig.monitor.on_warning = lambda warning: self.users.note(warning, rig.now)
        self.start()

    def start(self):
        socket = self.host.root / "var/lib/kubelet/pod-resources/kubelet.sock"
        socket.parent.mkdir(parents=True, exist_ok=True)
        methods = {
            "List": grpc.unary_unary_rpc_method_handler(lambda request, context: b"".join(self.listed))
        }
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self.server = grpc.server(ThreadPoolExecutor(1), [service])
        self.server.add_insecure_port(f"unix://{socket}")
        self.server.start()

    def admit(self, uid, *devices, name=None):
        name = name or uid
        self.listed.append(
            encode(1, encode(1, name), encode(2, "team"), encode(3, encode(1, "app"), *devices))
        )
        self.pods.append(GpuPod("team", name, uid))
        return self.look()

    def look(self):
        return self.users.update(self.pods, self.rig.now)

    def gpus(self):
        return {user.uid: list(map(self.uuids.index, user.gpus)) for user in self.users.users(self.rig.now)}

    def xids(self):
        return [(xid.uid, xid.xid) for xid in self.users.xids(self.rig.now)]


@pytest.fixture
def tmp_path(tmp_path_factory):
    """The path of a socket is short."""
    return tmp_path_factory.mktemp("k")


@pytest.fixture
def kubelet(rig):
    kubelet = Kubelet(rig)
    yield kubelet
    kubelet.server.stop(0)


@pytest.mark.parametrize(
    ("kind", "spelling"),
    [
        (GPU, "{uuid}"),
        ("nvidia.com/gpu.shared", "{uuid}::3"),
        ("nvidia.com/mig-1g.10gb", SLICE),
        (GPU, "nvidia{minor}/gi2"),
        ("gpu.nvidia.com", "gpu-{minor}"),
    ],
)
def test_each_kind_of_id_leads_to_its_gpu(rig, kubelet, kind, spelling):
    rig.machine.set({"gpu.2.mig": 1, "gpu.2.slice": SLICE})
    rig.poll()
    own = given(kind, spelling.format(uuid=kubelet.uuids[2], minor=rig.machine.minor(2)))

    assert kubelet.admit("a", own, given("nvidia.com/hostdev", adapter_address(1)))
    assert kubelet.gpus() == {"a": [2]}
    assert kubelet.users.users(rig.now)[0].adapters == (adapter_address(1),)


def test_a_pod_with_an_id_that_is_not_known_is_left_out_whole(kubelet):
    assert not kubelet.admit("a", given(GPU, kubelet.uuids[0], f"{kubelet.uuids[1]}-3"))
    assert kubelet.gpus() == {}


def test_an_answer_larger_than_the_window_of_http2_is_read(kubelet):
    kubelet.admit("a", given(GPU, *[kubelet.uuids[0]] * 5000))
    assert len(list_pod_devices(kubelet.host.root, "/var/lib/kubelet")[0].devices) == 5000


def test_what_is_known_outlasts_a_restart_of_the_kubelet_or_of_the_agent(rig, kubelet):
    kubelet.admit("a", given(GPU, kubelet.uuids[0]))
    kubelet.server.stop(0).wait()
    with pytest.raises(GpugateError):
        kubelet.admit("b", given(GPU, kubelet.uuids[1]))
    saved = Report(users=kubelet.users.users(rig.now))
    kubelet.users = DeviceUsers(rig.settings, kubelet.host, rig.monitor.facts)
    kubelet.users.restore(saved)
    assert kubelet.gpus() == {"a": [0]}

    kubelet.start()
    assert kubelet.look()
    assert kubelet.gpus() == {"a": [0], "b": [1]}


def test_an_ended_pod_is_remembered_for_a_while_and_its_namesake_is_another(rig, kubelet):
    kubelet.admit("old", given(GPU, kubelet.uuids[0]), name="train-0")
    kubelet.pods.clear()  # deleted by force, so the kubelet still lists it
    kubelet.admit("new", given(GPU, kubelet.uuids[3]), name="train-0")

    assert kubelet.gpus() == {"old": [0], "new": [3]}
    rig.now += 3600
    assert kubelet.gpus() == {"new": [3]}


def test_an_applications_xid_goes_to_the_pod_on_that_gpu_once(rig, kubelet):
    kubelet.admit("a", given(GPU, kubelet.uuids[2]))
    kubelet.admit("b", given(GPU, kubelet.uuids[3]))
    del kubelet.pods[0]
    kubelet.look()
    for _ in range(3):
        rig.inject("xid-13").poll()
    rig.machine.log(xid_line(3, 45, "Ch 00000008"))

    assert rig.poll().faults() == ()
    assert kubelet.xids() == [("a", 13)]


def test_an_xid_that_dcgm_still_lists_is_not_laid_on_the_next_pod(rig, kubelet):
    kubelet.admit("later", given(GPU, kubelet.uuids[0]))
    listed = Finding(
        code="Xid31",
        verdict="healthy",
        message="",
        condition=Condition.DCGM,
        part=Part(uuid=kubelet.uuids[0]),
    )
    kubelet.users.note(listed, rig.now)
    assert kubelet.xids() == []
    kubelet.users.note(listed.model_copy(update={"condition": Condition.XID}), rig.now)
    assert kubelet.xids() == [("later", 31)]


def test_on_a_shared_gpu_only_the_process_tells_whose_xid_it_is(rig, kubelet):
    for replica, uid in enumerate(("1-a", "2-b")):
        kubelet.admit(uid, given(GPU, f"{kubelet.uuids[2]}::{replica}"))
    rig.inject("xid-13").poll()
    assert kubelet.xids() == []

    write(rig.machine.root / "proc/4242", {"cgroup": "0::/../kubepods-besteffort-pod2_b.slice/cri-1.scope"})
    rig.inject("xid-13").poll()
    assert kubelet.xids() == [("2-b", 13)]


def test_a_memory_error_on_a_shared_gpu_is_reported_although_it_is_traced_to_no_pod(rig, kubelet):
    for replica, uid in enumerate("ab"):
        kubelet.admit(uid, given(GPU, f"{kubelet.uuids[2]}::{replica}"))
    rig.inject("xid-94").poll()
    assert kubelet.xids() == [("", 94)]


def test_pods_that_come_and_go_cost_no_write_until_there_is_a_fault(rig, kubelet):
    class Api(list):
        def patch(self, path, body):
            self.append(body["status"])

    writer = ReportWriter(api := Api(), "node", rig.monitor, kubelet.users, kubelet.host, heartbeat=60)
    writer.update_observed(view_gpunode({"metadata": {"uid": "1"}}))
    writer.write(beat=True)
    kubelet.admit("a", given(GPU, kubelet.uuids[2]))
    assert not writer.write(beat=False)

    rig.inject("xid-119").poll()
    assert writer.write(beat=False)
    assert ([user["uid"] for user in api[-1]["users"]], api[-1]["resetsAlone"]) == (["a"], True)


@pytest.mark.parametrize(
    ("model", "state", "switches", "manager", "alone"),
    [
        ("t4", {}, False, False, True),
        ("a100", {"gpu.architecture": 5}, False, False, False),
        ("a100-pcie", {}, False, False, True),
        ("a100", {}, True, True, True),
        ("a100", {}, True, False, False),
        ("h100", {}, True, False, True),
    ],
)
def test_which_gpus_can_be_reset_alone(new_rig, model, state, switches, manager, alone):
    rig = new_rig(model=model)
    rig.machine.set(state)
    details = rig.poll().monitor.facts.details
    assert resets_alone(details, has_switches=switches, has_fabric_manager=manager) is alone


def test_a_pod_whose_init_container_has_more_gpus_than_are_listed_is_not_known(rig, kubelet):
    kubelet.admit("a", given(GPU, kubelet.uuids[3]))
    kubelet.users = DeviceUsers(rig.settings, kubelet.host, rig.monitor.facts)
    init, app = ([{"name": "c", "resources": {"limits": {GPU: count}}}] for count in ("4", "1"))
    metadata = {"namespace": "team", "name": "a", "uid": "a"}
    pod = {"metadata": metadata, "spec": {"initContainers": init, "containers": app}}
    for phase, gpus in (("Pending", {}), ("Running", {"a": [3]})):
        status = {"status": {"startTime": "", "phase": phase}}
        kubelet.pods = [read_gpu_pod(pod | status, rig.settings.resource_names)]
        kubelet.look()
        assert kubelet.gpus() == gpus


def test_a_pod_that_claims_only_an_adapter_is_known_to_have_no_gpu(kubelet):
    kubelet.admit("a", encode(5, encode(4, encode(2, "dra.net"), encode(4, "eth1"))))
    kubelet.pods = [GpuPod("team", "a", "a", containers=("1",))]
    kubelet.look()
    assert kubelet.gpus() == {"a": []}


def test_the_xid_of_a_pod_that_has_left_a_shared_gpu_is_not_laid_on_the_one_that_stays(rig, kubelet):
    for replica, uid in enumerate("ab"):
        kubelet.admit(uid, given(GPU, f"{kubelet.uuids[2]}::{replica}"))
    del kubelet.pods[0]
    kubelet.look()
    rig.inject("xid-13").poll()
    assert kubelet.xids() == []
