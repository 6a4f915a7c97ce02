import pytest

from lab.image import RELEASES

pytest.register_assert_rewrite("tests.support", "tests.faults")


def pytest_addoption(parser):
    parser.addoption("--all-faults", action="store_true", help="run the whole fault table live, and record it")
    parser.addoption("--debian", type=int, choices=RELEASES, default=12, help="the release on the VMs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        in_ci = (
            given["judged_case"].judged_in_ci if "judged_case" in given else getattr(given.get("live_case"), "ci", True)
        )
        return not in_ci and not config.getoption("--all-faults")

    items[:] = [item for item in items if not is_left_out(item)]
