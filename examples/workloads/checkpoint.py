"""Saves a checkpoint and exits when gpugate announces a fault, a coming drain or maintenance.

In a job that spans nodes, every pod gets the notice. train.py shows how all ranks stop at the same step.
"""

import json
import sys
import time
from pathlib import Path

NOTICE = Path("/etc/gpugate/notice")  # empty until gpugate has something to say


def must_leave() -> bool:
    notice = json.loads(NOTICE.read_text() or "{}")
    return not notice.keys().isdisjoint({"fault", "evictAfter", "maintenance"})


step = 0
while not must_leave():
    time.sleep(0.2)  # one step of training
    step += 1
print(f"saved a checkpoint at step {step}")
sys.exit(1)
