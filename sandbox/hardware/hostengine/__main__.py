import argparse
from pathlib import Path

from sandbox.hardware.hostengine.server import Hostengine
from sandbox.hardware.machine import Machine

parser = argparse.ArgumentParser(description="Serves a simulated machine's DCGM.")
parser.add_argument("machine", type=Path)
parser.add_argument("--listen", metavar="ADDRESS:PORT", default="127.0.0.1:5555")
options = parser.parse_args()
address, _, port = options.listen.rpartition(":")
Hostengine(Machine(options.machine), (address, int(port))).serve_forever()
