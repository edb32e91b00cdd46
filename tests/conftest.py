import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.disks import NoDisk, small_disk
from tests.support.postgres import Postgres, find_postgres
from tests.support.programs import require
from understudy.evaluation.store.database import Store
from understudy.gateway.cli.main import main


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    """No test may pick up a real key, store or policy from the shell."""
    for name in list(os.environ):
        if name.startswith(("UNDERSTUDY_", "OPENROUTER_", "POSTHOG_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("third-party recordings are not beside this checkout, in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def postgres():
    require(find_postgres(), "PostgreSQL")
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture
def disk(tmp_path):
    """A folder on a disk of 24 MiB."""
    try:
        with small_disk(tmp_path / "disk", 24) as folder:
            yield folder
    except NoDisk:
        pytest.skip("a tmpfs cannot be mounted here")


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    """To copy, which takes far less than the migrations."""
    path = tmp_path_factory.mktemp("empty") / "understudy.db"
    list(_prepared(f"sqlite:///{path}"))
    return path


@pytest.fixture(scope="session")
def empty_postgres(postgres):
    url = postgres.new_database()
    list(_prepared(url))
    return url.rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """Of a store that does not exist yet, unless the test also asks for `store`."""
    fixture, is_prepared = request.getfixturevalue, "store" in request.fixturenames
    if request.param == "postgres":
        like = fixture("empty_postgres") if is_prepared else "template1"
        return fixture("postgres").new_database(like)
    if is_prepared:
        shutil.copy(fixture("empty_sqlite"), tmp_path)
    return f"sqlite:///{tmp_path}/understudy.db"


@pytest.fixture
def store(store_url):
    """Runs the test once on each database."""
    yield from _prepared(store_url)


@pytest.fixture
def sqlite_store(tmp_path, empty_sqlite):
    """The store that a policy in `tmp_path` uses by default."""
    if not (tmp_path / "understudy.db").exists():
        shutil.copy(empty_sqlite, tmp_path)
    yield from _prepared(f"sqlite:///{tmp_path}/understudy.db")


def _prepared(url):
    store = Store(url)
    store.prepare()
    yield store
    store.close()


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def understudy(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return Ran(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
