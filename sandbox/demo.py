"""Plays scenes for `gpugate demo`, and prints what happens."""

import time
from dataclasses import dataclass

from gpugate.util.errors import GpugateError
from sandbox.boot_tests import wait_for_boot_tests
from sandbox.cluster import Cluster
from sandbox.paths import log_dir
from sandbox.shell import console
from sandbox.stage import Scene, Stage
from sandbox.tiers.local import LocalCluster

_LEGEND = """
The cluster is real, and its GPUs are simulated. Each node is named after its GPU model.
  >   is something that the demo does.
  ok  is a result that it has read from the cluster, with the seconds since that action.
  |   is output of gpugate or of a pod."""


def play(cluster: Cluster, scenes: list[Scene]) -> None:
    """Plays the scenes that this tier can, and raises an error at the first claim that is not true."""
    playable = [scene for scene in scenes if cluster.has_kubelets or not scene.needs_kubelets]
    if not playable:
        raise GpugateError(f"the scene {scenes[0].name} needs kubelets: run it as root, or with --tier kind")
    demo = _Demo(
        len(playable), [f"{scene.name}: the whole scene" for scene in scenes if scene not in playable]
    )
    if small := [scene for scene in playable if not scene.needs_many_nodes]:
        demo.play_on(cluster, small)
    if large := [scene for scene in playable if scene.needs_many_nodes]:
        demo.play_on(LocalCluster(), large)
    demo.print_summary()


@dataclass
class _Demo:
    """Counts the scenes and their time, over one cluster or two."""

    total: int
    left_out: list[str]
    played: int = 0
    seconds: float = 0

    def play_on(self, cluster: Cluster, scenes: list[Scene]) -> None:
        """Starts the cluster, plays the scenes on it, and ends it."""
        with cluster:
            for scene in scenes:
                if scene.values is not None:
                    cluster.install(scene.values)
                    wait_for_boot_tests(cluster)
                stage = Stage(cluster)
                self._play_scene(scene, stage)
                if scene is not scenes[-1]:
                    stage.tidy()

    def _play_scene(self, scene: Scene, stage: Stage) -> None:
        if self.played == 0:
            console.print(_LEGEND)
        self.played += 1
        console.print(f"\nScene {self.played} of {self.total}, {scene.name}: {scene.title}", style="bold")
        started = time.monotonic()
        try:
            scene.play(stage)
            stage.require_no_holds()
        except GpugateError as error:
            stage.cluster.save_state()
            raise GpugateError(f"the scene {scene.name} failed: {error}\nLogs: {log_dir()}") from error
        took = time.monotonic() - started
        console.print(f"  The scene took {took:.1f} s.")
        self.seconds += took
        self.left_out += [f"{scene.name}: {what}" for what in stage.left_out]

    def print_summary(self) -> None:
        count = "The scene" if self.total == 1 else f"All {self.total} scenes"
        console.print(f"\n{count} passed in {self.seconds:.0f} s.", style="bold green")
        if self.left_out:
            console.print("Left out, because kubelets need root:", *self.left_out, sep="\n  ", style="yellow")
