"""A whole run on the board."""

import pytest

import microtune
from tests.support.models import small_network


@pytest.fixture(scope="module")
def report(device, tmp_path_factory):
    return microtune.run(
        small_network(),
        device,
        out=tmp_path_factory.mktemp("run"),
        search=microtune.Search(trials=6),
    )


def test_outputs_are_exact(report):
    assert (report.measured_on, report.verified, report.trials.failed) == ("hardware", True, 0)
    assert report.verification.checked_logits


def test_tuned_takes_fewer_cycles_than_untuned(report):
    assert report.tuned.cycles <= report.first_guess.cycles < report.untuned.cycles / 2


def test_candidates_share_images(report):
    assert report.trials.images <= 6 < report.trials.measured


def test_the_emulator_is_near_the_board(report, device):
    if not device.profile.emulator:
        pytest.skip(f"{device.profile.name} has no emulator with a timing model")
    print(f"The emulator's error against the board: {report.emulator_error}")
    assert abs(report.emulator_error.mean) < 0.15
