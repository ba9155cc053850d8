"""The values that the guides tell people to use are ones that exist."""

import re
from functools import reduce

import pytest
import yaml

from gpugate.core.settings.root import Settings, parse_settings
from sandbox.paths import PROJECT

PAGES = ("install", "metrics", "migrating", "runbook")
DEFAULTS = Settings().model_dump(mode="json")
FOREIGN = {"dcgm.enabled"}  # the GPU Operator's


@pytest.fixture(params=PAGES)
def page(request):
    return (PROJECT / f"docs/{request.param}.md").read_text()


def test_every_example_of_values_is_valid(page):
    for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        if "apiVersion" not in yaml.safe_load(block):
            assert parse_settings(block, source=block) != Settings()


def test_every_value_that_is_named_exists(page):
    named = set(re.findall(rf"`((?:{'|'.join(DEFAULTS)})(?:\.\w+)+)[`:=]", page)) - FOREIGN
    found = {name: reduce(lambda at, key: (at or {}).get(key), name.split("."), DEFAULTS) for name in named}
    assert found
    assert [name for name, default in found.items() if default is None] == []
