"""HAProxy in front of the sandbox's API server, answering one request in a hundred with HTTP 429."""

import urllib3

from sandbox.paths import run_dir
from sandbox.programs import install_debian
from sandbox.shell import free_port
from sandbox.tiers.local import LocalCluster

# Requests are counted by port, method and kind of path. So a floor is refused exactly as often as what it is
# compared with, and chance does not decide a ratio. The API server's own 429 has the same Retry-After.
_CONFIGURATION = """
global
    nbthread 1
    maxconn 400
    set-var proc.requests int(0)
    set-var proc.refused int(0)
defaults
    mode http
    timeout connect 10s
    timeout client 10m
    timeout server 10m
listen api
    bind 127.0.0.1:{first},127.0.0.1:{second} ssl crt {pem}
    stick-table type string len 200 size 10k store http_req_cnt
    http-request set-var(proc.requests) var(proc.requests),add(1)
    http-request set-var(txn.path) "path,regsub('/[^/]*[0-9][^/]*','',g)"
    http-request set-var-fmt(txn.kind) "%[dst_port] %[method] %[var(txn.path)]"
    http-request track-sc0 var(txn.kind)
    acl refused sc_http_req_cnt(0),mod(100) eq 0
    http-request set-var(proc.refused) var(proc.refused),add(1) if refused
    http-request return status 429 content-type text/plain string "Slow down" hdr Retry-After 1 if refused
    server apiserver {server} ssl ca-file {ca}
frontend counts
    bind 127.0.0.1:{counts}
    http-request return content-type text/plain lf-string "%[var(proc.refused)] %[var(proc.requests)]"
"""


class Throttle:
    def __init__(self, cluster: LocalCluster) -> None:
        install_debian({"haproxy": "/usr/sbin/haproxy"})
        plane, (first, second, counts) = cluster.control_plane, (free_port() for _ in range(3))
        pem, configuration = run_dir() / "throttle.pem", run_dir() / "throttle.cfg"
        pem.write_bytes(
            b"".join(f.read_bytes() for f in plane.pki.issue("throttle", "CN=throttle", "127.0.0.1"))
        )
        server = plane.url.removeprefix("https://")
        configuration.write_text(
            _CONFIGURATION.format(
                first=first, second=second, counts=counts, pem=pem, server=server, ca=plane.pki.ca
            )
        )
        self.url, self.second_url = f"https://127.0.0.1:{first}", f"https://127.0.0.1:{second}"
        self._counts_url = f"http://127.0.0.1:{counts}"
        process = cluster.processes.spawn("throttle", ["/usr/sbin/haproxy", "-f", configuration])
        process.wait_until(self._counts)

    def _counts(self) -> list[int]:
        try:
            return list(map(int, urllib3.request("GET", self._counts_url, retries=False).data.split()))
        except urllib3.exceptions.HTTPError:
            return []

    def refused_percent(self) -> float:
        refused, requests = self._counts()
        return 100 * refused / requests
