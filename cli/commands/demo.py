import click

from cli import sandboxing


@click.command("demo")
@click.option("--scene", metavar="NAME", help="Play only this scene.")
@sandboxing.tier
def command(scene: str | None, tier: str | None) -> None:
    """Show gpugate at work on a local cluster with simulated GPUs."""
    from sandbox import background, demo, scenes, tiers

    chosen = scenes.choose(scene)
    background.require_down()
    demo.play(tiers.new_cluster(tier), chosen)
