"""Trains a small model under torchrun. All ranks save a checkpoint and exit when gpugate gives notice.

Usage: torchrun ... train.py CHECKPOINT_FOLDER STEPS
"""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

NOTICE = Path("/etc/gpugate/notice")  # empty until gpugate has something to say
CHECKPOINTS, STEPS = Path(sys.argv[1]), int(sys.argv[2])


def must_leave() -> bool:
    """Has rank 0 decide for all ranks, so that they stop at the same step.

    Rank 0's notice covers every pod of the job. Two pods' own notices would not change at the same instant.
    """
    notice = json.loads(NOTICE.read_text() or "{}") if dist.get_rank() == 0 else {}
    leave = torch.tensor(not notice.keys().isdisjoint({"fault", "evictAfter", "maintenance"}))
    dist.broadcast(leave, src=0)
    return bool(leave)


def state_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def report(what: str, step: int, model: torch.nn.Module) -> None:
    total = sum(weights.sum().item() for weights in model.parameters())
    print(f"rank {dist.get_rank()} {what} at step {step}; the weights sum to {total!r}", flush=True)


def save(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    """Writes a checkpoint. Every rank must call this."""
    dcp.save(state_of(model, optimizer), checkpoint_id=CHECKPOINTS / f"step-{step}")
    report("saved a checkpoint", step, model)


def resume(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Loads the latest complete checkpoint, if there is one, and returns its step."""
    complete = CHECKPOINTS.glob("step-*/.metadata")  # PyTorch writes that file last
    step = max((int(path.parent.name.removeprefix("step-")) for path in complete), default=0)
    if step:
        state = state_of(model, optimizer)
        dcp.load(state, checkpoint_id=CHECKPOINTS / f"step-{step}")
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        report("resumed", step, model)
    return step


def main() -> int:
    dist.init_process_group("gloo")  # On GPUs, use "cpu:gloo,cuda:nccl" and move the model there.
    model = DistributedDataParallel(torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    step, leaving = resume(model, optimizer), False
    while step < STEPS and not leaving:
        inputs = torch.randn(32, 64)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True)).backward()
        optimizer.step()
        step += 1
        if step % 100 == 0:
            report("is", step, model)
        leaving = must_leave()
    save(model, optimizer, step)
    dist.destroy_process_group()
    return 0 if step >= STEPS else 1  # a Job replaces only a pod that has failed


if __name__ == "__main__":
    sys.exit(main())
