"""With this folder on PYTHONPATH, pyOCD finds a probe STANDIN, with an emulated nRF52840 DK."""

from pyocd.core.plugin import Plugin


class StandInPlugin(Plugin):
    name = "stand_in"

    def load(self):
        from microtune.boards.catalog import load_board
        from tests.support.probes import BenchProbe

        BenchProbe.attached.append(BenchProbe(load_board("nrf52840dk"), "STANDIN", hertz=4e6))
        return BenchProbe
