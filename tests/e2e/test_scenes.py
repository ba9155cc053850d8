import pytest

from sandbox.scenes import all_scenes

# Between them: a pass, each way to a hold, a drain, a repair, a job that is told, DRA, and no false alarm.
ESSENTIAL = """
    preflight hot-gpu slow-nvlink forged-result black-hole
    kubelet-restart xid-reboot xid-under-job dra sound-fleet
""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("scene", "values"),
    [
        pytest.param(
            scene,
            scene.values,
            id=scene.name,
            marks=[pytest.mark.essential] if scene.name in ESSENTIAL else [],
        )
        for scene in all_scenes()
        if not scene.needs_many_nodes
    ],
)
def test_the_scene_happens_in_full(stage, scene):
    scene.play(stage)  # raises at the first claim that is not true

    assert stage.left_out == []
