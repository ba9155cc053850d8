"""What the page of `gpugate report` quotes of a fault. Everything of a tenant's has `acme` in it."""

import pytest

from cli.history.find import Subject
from cli.report.page import page
from gpugate.api.causes import FailedCheck, Fault
from gpugate.api.report import Report
from tests.unit.history.records import GPUS, HOUR, SERIALS, START, fault, incident, merged, spec

XID = "NVRM: Xid (PCI:0000:18:00): 48, pid=4242, name=acme-llm, DBE (0, 1)"
KEPT_XID = "NVRM: Xid (PCI:0000:18:00): 48, pid=0, name=[removed], DBE (0, 1)"
ABOUT_A_POD = "the GPU failed under the pod team-acme/llm-0"


def page_of(cause):
    history = merged(spec(incident(cause)))
    subject = Subject("n0", True, "n0", dict(zip(GPUS, SERIALS, strict=True)), {"n0": history})
    return page(subject, Report(), [], [], START + HOUR)


def failed(check, message):
    origin = {"namespace": "team-acme", "pod": "acme-0", "settings_of": "team-acme"}
    return FailedCheck(check=check, code="WrongSums", message=message, confirmed=True, **origin)


@pytest.mark.parametrize(
    ("code", "evidence", "kept"),
    [
        ("Xid48", XID, KEPT_XID),
        (
            "GpuDriverLockup",
            "watchdog: BUG: soft lockup - CPU#3 stuck for 235s! [acme:4242] ... f+0x1/0x2 [nvidia]",
            "watchdog: BUG: soft lockup - CPU#3 stuck for 235s! [[removed]:0] ... f+0x1/0x2 [nvidia]",
        ),
        ("UncorrectedEcc", "2 uncorrected errors", "2 uncorrected errors"),
        ("ASitesRule", XID, KEPT_XID),
        ("ASitesRule", "oom-kill:task_memcg=/kubepods/acme,task=acme,pid=7", None),
        ("ASitesRule", "nvidia-acme[77]: segfault at 0", None),
    ],
)
def test_evidence_is_quoted_only_from_a_built_in_fault_or_a_drivers_line(code, evidence, kept):
    text = page_of(fault(code, 0).replace(evidence=evidence))

    quoted = [line.strip() for line in text.splitlines() if line.startswith(" " * 6)]
    assert quoted == ([kept] if kept else [])
    assert (f"the driver logged {code}" in text, "acme" in text) == (True, False)


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        (
            Fault(condition="GpuBad", code="Xid48", message=ABOUT_A_POD, evidence=ABOUT_A_POD, since=START),
            "the node: GpuBad (Xid48)\n",
        ),
        (failed("site-check", ABOUT_A_POD), "the node: GpuPreflightFault (WrongSums)\n"),
        (failed("nccl-loopback", "a sum is wrong"), "the check nccl-loopback failed: a sum is wrong\n"),
    ],
    ids=["another tool", "a custom check", "a built-in check"],
)
def test_a_message_is_quoted_only_if_gpugate_worded_it(cause, said):
    text = page_of(cause)

    assert (said in text, "acme" in text) == (True, False)
