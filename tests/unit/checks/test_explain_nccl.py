import json

import pytest

from tests.unit.checks.explain import SAVED, explain, invoke

GIB = 1 << 30
HEADER = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong"
LOG = "pod-a:12:12 [0] NCCL INFO Connected all rings 1 2 3 4"


def row(size, busbw, wrong="0", root="-1"):
    half = f"  3112.30  {busbw / 1.75 or 800:.2f}  {busbw:.2f}  {wrong}"
    return f"  {size}  {size // 4}  float  sum  {root}{half}{half}"


def output(*rows, gpus=8, model="NVIDIA H100 80GB HBM3", hosts=1, header=HEADER, footer="0 OK"):
    ranks = [
        f"#  Rank  {n} Group  0 Pid  12 on  pod-{n % hosts} device  {n} [0000:18:00] {model}"
        for n in range(gpus)
    ]
    end = [f"# Out of bounds values : {footer}", "# Avg bus bandwidth    : 12.3"] if footer else []
    return "\n".join(["# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824", *ranks, header, *rows, *end, ""])


HEALTHY = output(row(8, 0), row(1 << 20, 44), row(GIB, 466))


def test_the_largest_size_is_judged_not_the_average():
    verdict, said = explain("nccl", HEALTHY)
    assert verdict == "healthy" and "466.0 GB/s at 1024 MiB meets the minimum" in said
    assert explain("nccl", HEALTHY, "--min-busbw", "467")[0] == "unhealthy"
    assert explain("nccl", output(row(GIB, 40)))[0] == "unhealthy"


@pytest.mark.parametrize("place", ["init.cc:7", "init.cc:7 (initOnceFunc)"], ids=["old", "new"])
def test_a_warning_that_nccl_got_over_is_no_failure(place):
    warning = f"[2026-01-02 03:04:05] pod-a:12:12 [0] {place} NCCL WARN Cuda failure 'invalid argument'"
    assert explain("nccl", output(warning, row(GIB, 466)))[0] == "healthy"


@pytest.mark.parametrize(
    "text",
    [
        output(row(GIB, 9), model="NVIDIA L40S"),
        output(row(GIB, 20), gpus=2, model="NVIDIA A100-PCIE-40GB"),
        output(row(GIB, 45), hosts=2),
        output(row(1 << 20, 20)),
        output(row(GIB, 45), gpus=0),
    ],
    ids=["unknown-model", "links-unknown", "two-nodes", "small", "no-ranks"],
)
def test_speed_is_not_judged_without_a_reference(text):
    verdict, said = explain("nccl", text)
    assert verdict == "healthy" and "speed was not judged" in said


@pytest.mark.parametrize("gpus", [0, 1])
def test_one_gpu_has_no_bus_bandwidth_to_fail(gpus):
    assert explain("nccl", output(row(GIB, 0), gpus=gpus), "--min-busbw", "100")[0] == "healthy"


@pytest.mark.parametrize(
    "text",
    [
        output(row(8, 0, wrong="1.04858e+06"), row(GIB, 466)),
        output(row(GIB, 466, wrong="7"), footer=""),
        output(row(GIB, 466), footer="2 FAILED"),
    ],
    ids=["small-size", "cut-short", "footer"],
)
def test_wrong_sums_are_unhealthy_at_any_speed(text):
    verdict, said = explain("nccl", text)
    assert verdict == "unhealthy" and "WrongSums" in said


def test_the_old_layouts_rounding_error_is_no_wrong_sum():
    header = HEADER.replace("#wrong", "error").replace("root", "")
    assert explain("nccl", output(row(GIB, 466, "2e-07", root=""), header=header))[0] == "healthy"


def test_unchecked_sums_are_said_and_with_unjudged_speed_nothing_is_known():
    verdict, said = explain("nccl", output(row(GIB, 466, "N/A")))
    assert verdict == "healthy" and "sums were not checked" in said
    assert explain("nccl", output(row(GIB, 466, "N/A"), model="Novel"))[0] == "inconclusive"


def test_further_columns_do_not_shift_the_figures():
    header = HEADER.replace("#wrong", "#wrong i_min i_max") + " timestamp"
    wide = (
        f"  {GIB}  1  float  sum  -1" + "  3112.3  266.0  466.0  0  3100  3200" * 2 + "  2026-01-02 03:04:05"
    )
    assert explain("nccl", output(wide, header=header)) == explain("nccl", HEALTHY)


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_saved_copy_whose_row_a_log_line_splits_reads_like_the_original(saved):
    half = "  3112.30  266.00  466.00  0"
    split = f"  {GIB}  1  float  sum  -1{LOG}\n{half}{LOG}\n{half}"
    assert explain("nccl", saved(output(row(8, 0), split))) == explain("nccl", HEALTHY)


def test_each_of_several_runs_is_judged():
    assert explain("nccl", output(row(GIB, 40)) + HEALTHY)[0] == "unhealthy"


def test_no_beginning_of_a_slow_run_is_a_verdict():
    text = output(row(GIB, 40))
    assert {explain("nccl", text[:end])[0] for end in range(0, text.index(" OK"), 13)} == {"inconclusive"}


@pytest.mark.parametrize(
    ("line", "verdict", "cause"),
    [
        (
            "a: Test CUDA failure common.cu:9 'uncorrectable ECC error encountered'",
            "unhealthy",
            "UncorrectedEcc",
        ),
        ("a: Test CUDA failure common.cu:9 'system not yet initialized'", "inconclusive", "fabric manager"),
        ("a: Test CUDA failure common.cu:9 'out of memory'", "inconclusive", "free memory"),
        ("a: Test timeout (60s) common.cu:9", "inconclusive", "timeout"),
        ("Invalid number of GPUs: 8 requested but only 4 were found.", "inconclusive", "does not see"),
        (
            "a:1:1 [0] shm.cc:7 NCCL WARN failed to extend /dev/shm/nccl-x\na: Test NCCL failure c.cu:9",
            "inconclusive",
            "/dev/shm is too small",
        ),
    ],
)
def test_only_an_error_that_hardware_causes_is_a_fault(line, verdict, cause):
    found, said = explain("nccl", output(row(GIB, 466), line, footer=""))
    assert found == verdict and cause in said


@pytest.mark.parametrize(
    "text", ["", "hello", "\0\xff" * 99, "# Collective test starting: all_gather_perf\n" + HEALTHY]
)
def test_foreign_text_is_inconclusive(text):
    verdict, said = explain("nccl", text)
    assert verdict == "inconclusive" and "NcclNotRun" in said


@pytest.mark.parametrize(("okay", "verdict"), [("true", "healthy"), ("false", "unhealthy")])
def test_the_json_reports_booleans_are_strings_and_its_secrets_stay_there(okay, verdict):
    half = {"time": 3112.3, "alg_bw": 266, "bus_bw": 466, "nwrong": 0}
    results = [{"size": GIB, "out_of_place": half, "in_place": half}]
    text = json.dumps(
        {"env": ["KEY=secret"], "results": results, "out_of_bounds": {"count": 0, "okay": okay}}
    )
    found, said = explain("nccl", text, "--min-busbw", "400")
    assert found == verdict and "secret" not in said
    assert explain("nccl", text[:-9])[0] == "inconclusive"


@pytest.mark.parametrize("minimum", ["-1", "nan", "inf", "fast"])
def test_a_minimum_that_is_no_bandwidth_is_a_usage_error(minimum):
    assert invoke("nccl", "-", "--min-busbw", minimum, text=HEALTHY).exit_code == 2


def test_too_many_runs_are_refused():
    refused = invoke("nccl", "-", text="# nThread 1 nGpus 1\n" * 1001)
    assert refused.exit_code == 2 and "limit of 1000 runs" in refused.stderr


@pytest.mark.parametrize(
    ("model", "gpus", "collapsed"),
    [
        *((f"NVIDIA {name}", 8, "unhealthy") for name in ("B300 SXM6 AC", "H20", "H20-3e", "A800-SXM4-80GB")),
        *((f"NVIDIA {name}", 4, "unhealthy") for name in ("GB300", "GH200 120GB")),
        *(
            (f"NVIDIA {name}", 8, "healthy")
            for name in ("H200 NVL", "H100-80C", "H800 PCIe", "L20", "RTX PRO 6000")
        ),
        ("Tesla P100-SXM2-16GB", 8, "healthy"),
        ("NVIDIA H20", 4, "healthy"),
    ],
)
def test_any_full_nvlink_board_that_has_collapsed_is_unhealthy(model, gpus, collapsed):
    assert explain("nccl", output(row(GIB, 38), model=model, gpus=gpus))[0] == collapsed
    assert explain("nccl", output(row(GIB, 140), model=model, gpus=gpus))[0] == "healthy"
    assert explain("nccl", output(row(GIB, 38), model=model, gpus=gpus, hosts=2))[0] == "healthy"


@pytest.mark.parametrize(
    "form", ["b: Test CUDA failure c.cu:9 '{}'", "b:1:1 [5] x.cc:7 NCCL WARN Cuda failure '{}'"]
)
def test_the_error_of_a_later_rank_is_read(form):
    bystanders = [f"a: Test NCCL failure c.cu:{n} 'remote process exited'" for n in range(9)]
    verdict, said = explain("nccl", output(*bystanders, form.format("uncorrectable ECC error"), footer=""))
    assert verdict == "unhealthy" and "UncorrectedEcc" in said


def other_row(operator, root, ratio, wrong="0"):
    return f"  {GIB}  1  float  {operator}  {root}" + f"  9000.0  120.00  {120 * ratio:.2f}  {wrong}" * 2


OTHERS = {
    "reduce": ("sum", "0", 1),
    "all_gather": ("none", "-1", 7 / 8),
    "reduce_scatter": ("sum", "-1", 7 / 8),
}


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("name", OTHERS)
def test_each_collective_in_a_file_is_judged_as_what_it_is(name, named, header):
    title = f"# Collective test starting: {name}_perf\n" if named else ""
    healthy = title + output(other_row(*OTHERS[name]), header=header)

    assert explain("nccl", healthy)[0] == "inconclusive"
    assert explain("nccl", healthy + HEALTHY)[0] == explain("nccl", HEALTHY + healthy)[0] == "healthy"
    assert "WrongSums" in explain("nccl", healthy + output(row(GIB, 466, "7")))[1]
    verdict, said = explain("nccl", HEALTHY + title + output(other_row(*OTHERS[name], "7"), header=header))
    assert verdict == "unhealthy" and "WrongValues" in said and "WrongSums" not in said


@pytest.mark.parametrize("tag", ["[0] ", "[1,0]<stdout>:", "0: ", "[rank0]:"])
def test_a_launchers_tags_inside_a_row_shift_no_column(tag):
    def tagged(wrong):
        half = f"{tag}  3112.30  266.00  466.00  {wrong}"
        return output(f"{tag}  {GIB}  1  float  sum  -1{half}{half}")

    assert explain("nccl", tagged("0")) == explain("nccl", HEALTHY)
    assert "14 of the sums" in explain("nccl", tagged("7"))[1]


@pytest.mark.parametrize("wrong", ["0", "N/A"])
def test_a_healthy_run_is_never_unhealthy_however_it_is_wrapped(wrong):
    text = output(*(row(size << 20, 466, wrong) for size in (1, 256, 1024)))
    for width in range(20, 100):
        wrapped = [line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)]
        assert explain("nccl", "\n".join(wrapped))[0] != "unhealthy", width


def setting(name, value):
    return f"pod-a:12:12 [0] NCCL INFO NCCL_{name} set by environment to {value}."


@pytest.mark.parametrize(
    ("name", "value", "verdict"),
    [
        ("P2P_DISABLE", 1, "healthy"),
        ("P2P_LEVEL", "LOC", "healthy"),
        ("MAX_NCHANNELS", 2, "healthy"),
        ("ALGO", "Tree", "healthy"),
        ("ALGO", "ring;allreduce:tree", "healthy"),
        ("PROTO", "^Simple,LL128", "healthy"),
        ("P2P_DISABLE", 0, "unhealthy"),
        ("P2P_LEVEL", "NVL", "unhealthy"),
        ("SHM_DISABLE", 1, "unhealthy"),
        ("NVLS_ENABLE", 0, "unhealthy"),
        ("MAX_NCHANNELS", 32, "unhealthy"),
        ("ALGO", "^NVLS", "unhealthy"),
    ],
)
def test_the_minimum_applies_unless_a_setting_kept_the_run_from_nvlinks_speed(name, value, verdict):
    found, said = explain("nccl", output(setting(name, value), row(GIB, 40)))
    assert found == verdict
    assert (f"limited by NCCL_{name}={value}" in said) == (verdict == "healthy")


@pytest.mark.parametrize("before", [setting("P2P_DISABLE", 1), "$ NCCL_P2P_DISABLE=1 ./all_reduce_perf -g 8"])
def test_a_setting_above_the_banner_excuses_that_run_alone(before):
    slow = output(row(GIB, 40))
    assert explain("nccl", f"{before}\n{slow}")[0] == "healthy"
    assert explain("nccl", f"{HEALTHY}{before}\n{slow}")[0] == "healthy"
    assert explain("nccl", f"{slow}{before}\n{slow}")[0] == "unhealthy"
    assert explain("nccl", f"{before}\n{slow}{slow}")[0] == "unhealthy"


def test_turning_nvlink_off_excuses_neither_wrong_sums_nor_the_users_own_minimum():
    off = setting("P2P_DISABLE", 1)
    assert explain("nccl", output(off, row(GIB, 40, wrong="3")))[0] == "unhealthy"
    assert explain("nccl", output(off, row(GIB, 40)), "--min-busbw", "45")[0] == "unhealthy"


def test_a_fallback_that_no_setting_asked_for_is_still_too_slow():
    fallback = "pod-a:12:12 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"
    assert explain("nccl", output(fallback, row(GIB, 40)))[0] == "unhealthy"
