"""Trials per second with one slow device and with four, on loopback. Run it from the checkout."""

import shutil
import sys
import tempfile
from pathlib import Path

from common import print_table

import microtune

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.farm import Farm
from tests.support.models import small_network

FLASH_SECONDS = 2
BOARD = "nucleo_l4r5zi"


def trials_per_second(devices: int, folder: Path) -> float:
    """Each is an emulated Nucleo that takes as long to flash as a real one might."""
    template = Path(
        shutil.copytree(microtune.get_microtvm_template_projects("baremetal"), folder / "slow")
    )
    with (template / "template.py").open("a") as file:
        file.write(f"\n    def flash(self):\n        __import__('time').sleep({FLASH_SECONDS})\n")
    with Farm() as farm:
        for _ in range(devices):
            farm.serve(BOARD, "slow", "--template", template)
        farm.await_free(slow=devices)
        device, search = (
            microtune.Device(BOARD, hardware=False, tracker=farm.address, key="slow"),
            microtune.Search(trials=8, batch=1),
        )
        trials = microtune.run(small_network(), device, out=folder / "out", search=search).trials
    return trials.measured / trials.seconds


if __name__ == "__main__":
    rates = {}
    for count in (1, 4):
        with tempfile.TemporaryDirectory() as name:
            rates[count] = trials_per_second(count, Path(name))
    print_table(
        {
            f"{count} of them": {
                "Trials per second": f"{rate:.2f}",
                "Ratio": f"{rate / rates[1]:.2f}x",
            }
            for count, rate in rates.items()
        }
    )
