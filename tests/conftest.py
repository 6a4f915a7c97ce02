import pytest

from lab.image import RELEASES

pytest.register_assert_rewrite("tests.support", "tests.faults")


def pytest_addoption(parser):
    parser.addoption("--all-faults", action="store_true", help="run the whole fault table live, and record it")
    parser.addoption("--debian", type=int, choices=RELEASES, default=12, help="the release on the VMs")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        case = getattr(item, "callspec", None) and item.callspec.params.get("live_case")
        return case and not case.ci and not config.getoption("--all-faults")

    items[:] = [item for item in items if not is_left_out(item)]
