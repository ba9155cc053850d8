"""Plays the scenes."""

import time
from itertools import groupby

from gpugate.util.errors import GpugateError
from sandbox.boot_tests import wait_for_boot_tests
from sandbox.cluster import Cluster
from sandbox.paths import log_dir
from sandbox.shell import console
from sandbox.stage import Scene, Stage
from sandbox.tiers.local import LocalCluster


def play(cluster: Cluster, scenes: list[Scene]) -> None:
    playable = [scene for scene in scenes if cluster.has_kubelets or not scene.needs_kubelets]
    if not playable:
        raise GpugateError(f"the scene {scenes[0].name} needs kubelets: run it as root, or with --tier kind")
    left_out = [f"{scene.name}: the whole scene" for scene in scenes if scene not in playable]
    playable.sort(key=lambda scene: scene.needs_many_nodes)
    seconds = 0.0
    for many, group in groupby(playable, key=lambda scene: scene.needs_many_nodes):
        with LocalCluster() if many else cluster as started:
            *earlier, last = group
            for scene in (*earlier, last):
                if scene.values is not None:
                    started.install(scene.values)
                    wait_for_boot_tests(started)
                title = f"Scene {playable.index(scene) + 1} of {len(playable)}, {scene.name}: {scene.title}"
                console.print(f"\n{title}", style="bold")
                stage = Stage(started)
                seconds += _play_one(scene, stage)
                left_out += [f"{scene.name}: {what}" for what in stage.left_out]
                if scene is not last:
                    stage.tidy()
    count = "The scene" if len(playable) == 1 else f"All {len(playable)} scenes"
    console.print(f"\n{count} happened as told, in {seconds:.0f} s.", style="bold green")
    if left_out:
        console.print("Left out, because kubelets need root:", *left_out, sep="\n  ", style="yellow")


def _play_one(scene: Scene, stage: Stage) -> float:
    started = time.monotonic()
    try:
        scene.play(stage)
        stage.require_no_holds()
    except GpugateError as error:
        stage.cluster.save_state()
        raise GpugateError(f"{scene.name} did not happen: {error}\nLogs: {log_dir()}") from error
    took = time.monotonic() - started
    console.print(f"  The scene took {took:.1f} s.")
    return took
