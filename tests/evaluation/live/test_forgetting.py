from tests.support.traffic import OLD, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.retention import forget_user
from understudy.evaluation.store.tables import metadata


def tables_with(store, user):
    with store.read() as db:
        values = [
            (table.name, value if isinstance(value, bytes) else str(value).encode())
            for table in metadata.sorted_tables
            for row in db.execute(table.select())
            for value in row
        ]
    return {name for name, value in values if store.keyed_hash(user).encode() in value}


def test_a_user_is_forgotten_everywhere_and_their_requests_still_count(store):
    def empties():
        return [request(OLD, attempt(OLD, "empty"), user=user, at=scene.now) for user in "ab"]

    scene = Scene(store)
    scene.send(1)
    scene.report(empties())
    scene.settle()
    record_requests(store, empties())
    everywhere = {"recent_requests", "traffic_backlog", "watch_states"}
    assert tables_with(store, "a") == everywhere

    forget_user(store, store.keyed_hash("a"))

    assert tables_with(store, "b") == everywhere
    assert tables_with(store, "a") == set()
    scene.settle()
    assert tables_with(store, "a") == set()
    assert scene.status.total.requests == 5
