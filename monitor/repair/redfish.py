"""Turns a machine off and on through its BMC, by Redfish. `examples/repair/redfish.yaml` runs this."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests

from gpugate.api.record import Json
from gpugate.util.errors import GpugateError, InputError
from gpugate.util.text import printable

_REQUEST_TIMEOUT, _POLL_INTERVAL = 30.0, 1.0  # seconds
_RESEND_AFTER = 30.0  # seconds; a BMC may accept `On` and ignore it, if the power has only just gone off
_SYSTEMS = "/redfish/v1/Systems"


class Bmc:
    """A client of one BMC.

    It uses only the path of a URL, so no response can make it send the password to another host.
    """

    def __init__(self, host: str, login: tuple[str, str], verify: str | bool) -> None:
        self._host, self._verify = host, verify
        self._session = requests.Session()
        self._session.auth = (login[0].encode(), login[1].encode())
        self._session.trust_env = False

    def request(self, path: str, body: Json | None = None) -> Json:
        """Gets a resource, or posts a body to it."""
        url = f"https://{self._host}/{urlsplit(path).path.lstrip('/')}"
        try:
            answer = self._session.request(
                "GET" if body is None else "POST",
                url,
                json=body,
                verify=self._verify,
                timeout=_REQUEST_TIMEOUT,
                allow_redirects=False,
            )
            if answer.status_code >= requests.codes.multiple_choices:
                raise GpugateError(f"{url} answered {answer.status_code}: {printable(answer.text, 300)}")
            found = answer.json() if body is None else {}
        except OSError as error:
            raise GpugateError(f"{url} gave no usable answer: {printable(str(error), 300)}") from error
        if not isinstance(found, dict):
            raise GpugateError(f"{url} is not a Redfish resource")
        return found


def power_cycle(node: str, secret: Path, *, timeout: float, insecure: bool = False) -> str:
    """Turns the node's machine off and on again, and says what it did.

    `secret` is the folder of a mounted Secret, which has the login and each node's BMC address. A machine
    that is not on is left alone, since someone may have turned it off to work on it.
    """
    address = urlsplit(_read(secret, node))
    if address.scheme != "https" or not address.hostname or address.username:
        raise InputError(f"the Secret's key {printable(node)} must be an https:// address with no user in it")
    authority = secret / "ca.crt"
    verify: str | bool = not insecure
    if verify and authority.exists():
        verify = str(authority)
    bmc = Bmc(address.netloc, (_read(secret, "username"), _read(secret, "password")), verify)
    # Exit on SIGTERM. That needs a handler, because a container's PID 1 ignores a signal that has none.
    with _on_sigterm(lambda number, _: sys.exit(128 + number)):
        path = address.path if address.path.strip("/") else _only_system(bmc)
        system = bmc.request(path)
    if (state := system.get("PowerState")) != "On":
        raise GpugateError(f"the machine's power is {printable(str(state), 40)}, so it is left alone")
    action = system.get("Actions", {}).get("#ComputerSystem.Reset", {}).get("target")
    if not action:
        raise GpugateError(f"{printable(path)} is not a system that can be reset")
    with _on_sigterm(signal.SIG_IGN):  # stopping from here on would leave the machine off
        try:
            bmc.request(action, {"ResetType": "ForceOff"})
            _wait_until_off(bmc, path, timeout)
        finally:  # also after an error, because the power may be off although the BMC's response was lost
            _turn_on(bmc, path, action, timeout)
    return f"{printable(node)} was turned off and on again"


@contextmanager
def _on_sigterm(handler: Callable[[int, object], None] | signal.Handlers) -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _read(secret: Path, key: str) -> str:
    if "/" in key or not (secret / key).is_file():
        raise InputError(f"the Secret has no key {printable(key)}")
    return (secret / key).read_text().rstrip("\r\n")


def _only_system(bmc: Bmc) -> str:
    """Returns the path of the BMC's system, if it has exactly one."""
    paths = [str(member.get("@odata.id")) for member in bmc.request(_SYSTEMS).get("Members", ())]
    if len(paths) != 1:
        listed = printable(", ".join(paths), 300)
        raise InputError(f"the BMC has {len(paths)} systems, so the address must name one: {listed}")
    return paths[0]


def _wait_until_off(bmc: Bmc, path: str, timeout: float) -> None:
    _poll(lambda: bmc.request(path).get("PowerState") == "Off", "Off", timeout)


def _turn_on(bmc: Bmc, path: str, action: str, timeout: float) -> None:
    """Sends `On` until the power is on."""
    send_at = time.monotonic()

    def is_on() -> bool:
        nonlocal send_at
        refusal = None
        if time.monotonic() >= send_at:
            try:
                bmc.request(action, {"ResetType": "On"})
                send_at = time.monotonic() + _RESEND_AFTER
            except GpugateError as error:  # some BMCs refuse `On` for a machine that is already on
                refusal = error
        if bmc.request(path).get("PowerState") == "On":
            return True
        if refusal:
            raise refusal
        return False

    _poll(is_on, "On", timeout)


def _poll(has_state: Callable[[], bool], state: str, timeout: float) -> None:
    deadline, last = time.monotonic() + timeout, ""
    while time.monotonic() < deadline:
        try:
            if has_state():
                return
        except GpugateError as error:  # a BMC may well be busy while the power changes
            last = f": {error}"
        time.sleep(_POLL_INTERVAL)
    raise GpugateError(f"the machine's power was not {state} after {timeout:g} s{last}")
