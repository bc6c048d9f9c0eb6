"""A test that takes `chat` runs on each platform, unless it is marked `needs` or `only`."""

from contextlib import closing

import pytest
import rig
import stand_ins


def pytest_generate_tests(metafunc):
    if "chat" not in metafunc.fixturenames:
        return
    needs, only = (metafunc.definition.get_closest_marker(it) for it in ("needs", "only"))
    kinds = [kind for kind in stand_ins.ALL if not only or kind.name in only.args]
    able = [kind for kind in kinds if not needs or getattr(kind, needs.args[0])]
    metafunc.parametrize("chat", able, indirect=True, ids=lambda kind: kind.name)


@pytest.fixture
def daemon(tmp_path):
    with rig.daemon_with_projects(tmp_path) as daemon:
        yield daemon


@pytest.fixture
def chat(request):
    with closing(request.param()) as chat:
        yield chat


@pytest.fixture
def unlaunched(daemon, chat):
    with closing(rig.Gateway(daemon, chat)) as gateway:
        yield gateway


@pytest.fixture
def gateway(unlaunched):
    return unlaunched.launch()
