"""What lets the tiers of the tests run at the same time."""

import socket

import pytest

from gpugate.util.errors import InputError
from sandbox.paths import SANDBOX_VARIABLE, cache_dir, log_dir, run_dir
from sandbox.processes import Processes
from sandbox.shell import free_port
from tests.run_tiers import Tier, run_lanes


def test_sandboxes_with_different_names_run_together_and_share_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUGATE_CACHE", str(tmp_path))
    monkeypatch.setenv(SANDBOX_VARIABLE, "one")
    first, first_folders = Processes(), (run_dir(), log_dir())
    try:
        monkeypatch.setenv(SANDBOX_VARIABLE, "two")
        Processes().close()

        assert (cache_dir(), run_dir().exists()) == (tmp_path, False)
        assert all(folder.exists() for folder in first_folders)
    finally:
        first.close()


@pytest.mark.parametrize("name", ["..", "a/b", "A b"])
def test_a_sandboxes_name_cannot_be_a_path(monkeypatch, tmp_path, name):
    monkeypatch.setenv("GPUGATE_CACHE", str(tmp_path))
    monkeypatch.setenv(SANDBOX_VARIABLE, name)

    with pytest.raises(InputError, match="GPUGATE_SANDBOX must be"):
        run_dir()


def test_a_free_port_is_kept_for_a_server():
    address = ("127.0.0.1", free_port())

    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(address)
    socket.create_server(address).close()


@pytest.mark.parametrize(("status", "word"), [(0, "passed"), (3, "FAILED")])
def test_a_tier_that_fails_stops_no_other_and_fails_the_run(tmp_path, capsys, status, word):
    first = Tier("first", ("sh", "-c", f"echo $GREETING; exit {status}"), {"GREETING": "hello"})
    lanes = [[first, Tier("next", ("true",))], [Tier("beside", ("true",))]]

    passed = run_lanes(lanes, tmp_path)

    printed = capsys.readouterr().out
    summary = dict(line.split()[:2] for line in printed.splitlines()[-4:])
    assert summary == {"first": word, "next": "passed", "beside": "passed", "all": word}
    assert (passed, "hello" in printed) == (status == 0, True)
