import multiprocessing
import os
import signal
import subprocess
import time

from gpugate.util.processes import poll_pipes, stop_process, wait_for_exit


def start(script, **options):
    """Starts a shell script, and waits for its first line of output."""
    process = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    process.stdout.readline()
    return process


def test_the_wait_gives_no_status_until_the_process_has_ended():
    with subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE) as process:
        assert wait_for_exit(process, 0.01) is None
        assert wait_for_exit(process, -1) is None

        process.stdin.close()

        assert wait_for_exit(process, 60) == 3


def test_polling_yields_nothing_while_the_child_is_silent_and_ends_at_the_deadline():
    with start("echo; read line") as process:
        polls = list(poll_pipes([process.stdout], timeout=0.05, interval=0.01))

    assert polls and not any(polls)


def test_polling_yields_only_the_pipes_that_have_data_or_were_closed():
    with start("echo; read line; echo answer; read line", stderr=subprocess.PIPE) as process:
        pipes = [process.stdout, process.stderr]
        polls = filter(None, poll_pipes(pipes, timeout=60, interval=60))
        process.stdin.write(b"\n")
        process.stdin.flush()
        assert next(polls) == [process.stdout]

        assert stop_process(process, timeout=60)
        assert next(polls) == pipes


def test_a_child_with_a_grace_period_can_clean_up():
    with start("trap 'exit 3' TERM; echo; read line") as process:
        assert stop_process(process, grace=60)
        assert process.returncode == 3


def test_a_child_that_ignores_sigterm_is_killed_and_can_be_stopped_again():
    with start("trap '' TERM; echo; read line") as process:
        assert stop_process(process, grace=0.01, timeout=60)
        assert process.returncode == -signal.SIGKILL
        assert stop_process(process)


def test_stopping_a_group_also_kills_the_grandchildren():
    with start("sleep 600 & echo; wait", start_new_session=True) as process:
        assert stop_process(process, group=True, timeout=60)
        assert process.stdout.read() == b""  # `sleep` would keep the pipe open


def close_files_and_hang():
    os.closerange(3, 4096)
    time.sleep(600)


def test_a_child_that_hangs_after_closing_its_files_is_abandoned(monkeypatch):
    """So a killed process does while the driver releases its GPUs. No signal reaches it there."""
    child = multiprocessing.get_context("fork").Process(target=close_files_and_hang)
    child.start()
    assert os.read(child.sentinel, 1) == b""
    with monkeypatch.context() as unkillable:
        unkillable.setattr(child, "kill", lambda: None)
        assert not stop_process(child, timeout=0.05)

    assert stop_process(child, timeout=60)
