"""Plays the scenes."""

import time

from gpugate.core.errors import GpugateError
from sandbox.cluster import Cluster
from sandbox.paths import log_dir
from sandbox.shell import console
from sandbox.stage import Scene, Stage


def play(cluster: Cluster, scenes: list[Scene]) -> None:
    playable = [scene for scene in scenes if cluster.has_kubelets or not scene.needs_kubelets]
    if not playable:
        raise GpugateError(f"the scene {scenes[0].name} needs kubelets: run it as root, or with --tier kind")
    left_out = [f"{scene.name}: the whole scene" for scene in scenes if scene not in playable]
    seconds = 0.0
    with cluster:
        for number, scene in enumerate(playable, start=1):
            cluster.install(scene.values)
            console.print(f"\nScene {number} of {len(playable)}, {scene.name}: {scene.title}", style="bold")
            stage, started = Stage(cluster), time.monotonic()
            try:
                scene.play(stage)
            except GpugateError as error:
                cluster.save_state()
                raise GpugateError(f"{scene.name} did not happen: {error}\nLogs: {log_dir()}") from error
            took = time.monotonic() - started
            console.print(f"  The scene took {took:.1f} s.")
            seconds += took
            left_out += [f"{scene.name}: {what}" for what in stage.left_out]
            if scene is not playable[-1]:
                stage.tidy()
    count = "The scene" if len(playable) == 1 else f"All {len(playable)} scenes"
    console.print(f"\n{count} happened as told, in {seconds:.0f} s.", style="bold green")
    if left_out:
        console.print("Left out, because kubelets need root:", *left_out, sep="\n  ", style="yellow")
