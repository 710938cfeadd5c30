"""Options and settings for both test suites."""

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--rewrite-digests", action="store_true", help="accept the generated code")
    group = parser.getgroup("hardware in the loop")
    group.addoption("--hil", action="store_true", help="run hil/, if TVM_MICRO_USE_HW is set")
    group.addoption("--board", help="a board or profile; by default TVM_MICRO_BOARD, or the Nucleo")
    group.addoption("--serial-number", help="the probe's; by default TVM_MICRO_SERIAL")
    group.addoption("--port", help="the serial port, if it cannot be found; write --port=DEVICE")
    group.addoption("--template", help="probe, baremetal or zephyr")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        is_hardware = item.path.is_relative_to(config.rootpath / "hil")
        is_slow = item.get_closest_marker("slow") and not config.getoption("--slow")
        return is_hardware == config.getoption("--hil") and not is_slow

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
