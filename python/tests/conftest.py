"""The tests run the `sapwood` that is installed beside the package, or the one in SAPWOOD_BINARY."""

import pytest
from support import Standing

import sapwood


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in "SAPWOOD_STATE", "SAPWOOD_TICKET":
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def pool(own_folders):
    pool = sapwood.Executor(slots=2)
    yield pool
    pool.terminate()


@pytest.fixture
def standing(tmp_path_factory):
    pool = Standing(tmp_path_factory.mktemp("pool"))
    yield pool
    pool.stop()
