"""Generated code changes only on purpose.

After a change that is meant, `python tests/replay/diff.py HEAD` shows it, and
`pytest tests/replay --rewrite-digests` accepts it.
"""

from pathlib import Path

import pytest

from microtune.files import digest
from microtune.kernels.registry import FAMILIES
from tests.replay.families import POINTS
from tests.replay.generated import GROUPS


@pytest.mark.parametrize("group", GROUPS)
def test_the_code_is_as_recorded(group, pytestconfig):
    recorded = Path(__file__).with_name("digests") / f"{group.replace('/', '-')}.txt"
    found = [f"{digest(text)} {name}" for name, text in GROUPS[group]()]
    if pytestconfig.getoption("--rewrite-digests"):
        recorded.write_text("".join(f"{line}\n" for line in found))
    assert found == recorded.read_text().splitlines()


def test_every_family_is_replayed():
    replayed = {family for points in POINTS.values() for _, family, *_ in points}
    assert replayed == {family.name for family in FAMILIES}
