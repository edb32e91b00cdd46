import html
import re
import time

import pytest
from litestar import Litestar
from litestar.testing import TestClient

from tests.support.console import GATEWAY
from tests.support.gateway import ADMIN_TOKEN, READ_TOKEN
from tests.support.trials import SHADOW, policy_of
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.ledger.storage import history
from understudy.gateway.console.handlers import Console


class Site:
    """The console in this process, with a client that has signed in."""

    def __init__(self, store):
        self.store = store
        # What the catalog lists, by model.
        self.providers = {}
        self.deploy(shadow=SHADOW)
        self.http = self.replica()
        self.http.post("/sign-in", data={"token": ADMIN_TOKEN})

    def deploy(self, **books):
        self.policy = policy_of(**books)
        reconcile(self.store, self.policy, who="test", now=time.time() - 60)

    def replica(self, token=ADMIN_TOKEN):
        router = Console(
            self.store,
            lambda: self.policy,
            lambda *_: self.providers,
            lambda: GATEWAY,
            token,
            READ_TOKEN,
        ).router()
        return self.stranger(Litestar([router], openapi_config=None, logging_config=None))

    def stranger(self, app=None):
        """Another client, which has not signed in."""
        client = TestClient(app or self.http.app)
        client.follow_redirects = False
        return client

    def text(self, path, status=200, **query):
        """What a reader would see."""
        response = self.http.get(path, params=query)
        assert response.status_code == status, response.text[-700:]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())

    def form(self, path, client=None, **query):
        """The fields that a browser would send, untouched."""
        inputs = re.findall(r"<input [^>]*>", (client or self.http).get(path, params=query).text)
        sent = [tag for tag in inputs if "hidden" in tag or "checked" in tag]
        found = [re.search(r'name="(.*?)" value="(.*?)"', tag).groups() for tag in sent]
        return {name: html.unescape(value) for name, value in found}

    @property
    def kinds(self):
        return [change.kind for change in history(self.store)]


@pytest.fixture
def site(sqlite_store):
    return Site(sqlite_store)


@pytest.fixture
def either_site(store):
    """Runs the test once on each database."""
    return Site(store)
