"""`gpugate demo` starts a sandbox, and plays scenes on it."""

import click

from cli import sandboxing


@click.command("demo")
@click.option("--scene", metavar="NAME", help="Play this scene, or `all`, in place of the short tour.")
@sandboxing.tier
def command(scene: str | None, tier: str | None) -> None:
    """Watch gpugate work, on a local cluster with simulated GPUs.

    This starts the cluster, plays a short tour, and removes the cluster again. It needs no GPU.

    \b
    Examples:
      gpugate demo
      gpugate demo --scene all
    """
    from sandbox import background, demo, scenes, tiers

    chosen = scenes.choose(scene)
    background.require_down()
    demo.play(tiers.new_cluster(tier), chosen)
    if scene is None:
        others = [other for other in scenes.all_scenes() if other not in chosen]
        click.echo(f"\nMore scenes, with `make demo SCENE=NAME` or --scene:{scenes.listing(others)}")
