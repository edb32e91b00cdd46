import json

from tests.support.gateway import serve, wait_until
from tests.support.shadow import stored_bytes
from tests.support.simulator import simulate

MODEL = "lab/shared"
PROMPTS = ["Find the book for Zebediah.", "Summarise the quixotic review."]


def test_passed_through_call_sites_get_routes_with_none_of_their_text_stored(tmp_path, understudy):
    def ask(prompt, stream=False):
        turns = [{"role": "system", "content": prompt}, {"role": "user", "content": "xylophone"}]
        return gateway.chat(MODEL, messages=turns, stream=stream)

    def report():
        return json.loads(understudy("sites", "--json").out)

    with simulate({MODEL: {}}) as upstream, serve(tmp_path, upstream, {}) as gateway:
        for prompt, stream in [(PROMPTS[0], False)] * 6 + [(PROMPTS[1], True)] * 2:
            assert ask(prompt, stream).is_success
        wait_until(lambda: sum(it["requests"] for it in report()["surveys"]) == 8)
        found = report()
        policy = tmp_path / "understudy.yaml"
        policy.write_text(json.dumps(json.loads(policy.read_text()) | {"routes": found["routes"]}))
        wait_until(lambda: "x-understudy-assigned" in ask(PROMPTS[0]).headers)
        ids = [ask(each).headers["x-understudy-request-id"] for each in [*PROMPTS, "Some more."]]
        wait_until(lambda: len(report()["surveys"]) == 4)

    route_of = {line["id"]: line["route"] for line in gateway.logs("request")}
    routes = [route_of[each] for each in ids]
    [survey] = found["surveys"]
    assert (survey["source"], survey["model"]) == ("passed_through", MODEL)
    assert [site["share"] for site in survey["sites"]] == [0.75, 0.25]
    assert all(site["cost_per_request_usd"] > 0 for site in survey["sites"])
    assert routes == [*(f"shared-{site['name']}" for site in survey["sites"]), "shared"]
    assert not any(it in stored_bytes(tmp_path) for it in (b"Zebediah", b"quixotic", b"xylophone"))
