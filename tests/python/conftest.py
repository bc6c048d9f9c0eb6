from pathlib import Path

import pytest
from harness import Daemon


def pytest_configure():
    # A fresh namespace may have idle tunnel devices, but it has no route.
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        raise pytest.UsageError("these tests need a loopback-only network: use tests/python/run")


@pytest.fixture
def daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        yield daemon
