import subprocess

from gpugate.util.processes import wait_for_exit


def test_the_wait_gives_no_status_until_the_process_has_ended():
    with subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE) as process:
        assert wait_for_exit(process, 0.01) is None
        assert wait_for_exit(process, -1) is None

        process.stdin.close()

        assert wait_for_exit(process, 60) == 3
