"""A pytest plug-in: selects tests by threat, and writes down how the marked ones did."""

import json
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--threat", action="append", help="run only the tests marked with this id")
    parser.addoption("--threat-results", help="write each marked test's threats and outcome here")


def pytest_configure(config):
    config.pluginmanager.register(_Results(config))


class _Results:
    def __init__(self, config):
        self._path = config.getoption("--threat-results")
        self._only = set(config.getoption("--threat") or ())
        self._is_worker = hasattr(config, "workerinput")
        self._tests = {}

    def pytest_collection_modifyitems(self, items):
        for item in items:
            # Properties travel with the report, from a worker to the process that writes the file.
            needs_sandbox = item.get_closest_marker("sandbox") is not None
            item.user_properties += [("threats", _threats(item)), ("needs_sandbox", needs_sandbox)]
        if self._only:
            items[:] = [item for item in items if self._only.intersection(_threats(item))]

    def pytest_runtest_logreport(self, report):
        facts = dict(report.user_properties)
        if facts.get("threats"):
            test = self._tests.setdefault(report.nodeid, facts | {"outcome": "passed"})
            if report.outcome != "passed":
                test["outcome"] = report.outcome

    def pytest_sessionfinish(self):
        if self._path and not self._is_worker:
            Path(self._path).write_text(json.dumps(self._tests))


def _threats(item):
    return [name for marker in item.iter_markers("threat") for name in marker.args]
