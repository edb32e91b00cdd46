import re
import time

from tests.support.trials import NEW, OLD, OTHER, add_trial, mixed, side
from understudy.evaluation.trials.enrolment import join_search
from understudy.policies.answers import Outcome


def test_the_route_page_ranks_and_plots_every_candidate(site):
    add_trial(site.store, site.policy, [side(cost_usd=0.0005)] * 200, at=time.time())
    silent = mixed(40, 2, side(Outcome.EMPTY, cost_usd=0.0001), side(cost_usd=0.0001))
    add_trial(site.store, site.policy, silent, at=time.time(), name=OTHER)

    page = site.http.get("/route", params={"route": "books"}).text

    dots = re.findall(r'<title>([^<]*?): [^<]*</title>\s*<circle cx="(.*?)" cy="(.*?)"', page)
    left_to_right = sorted(dots, key=lambda dot: float(dot[1]))
    assert [name for name, _, _ in left_to_right] == [OTHER, NEW, OLD]
    worst, level, incumbent = (float(y) for _, _, y in left_to_right)
    assert worst > level == incumbent
    assert f"{OTHER} Fail 40 50% 50.0% 500 ms $0.10 90%" in site.text("/route", route="books")


def test_a_pass_that_scout_found_is_offered_though_the_policy_does_not_name_it(site):
    site.deploy()
    trial = add_trial(site.store, site.policy, at=time.time())
    join_search(site.store, [trial.id], 0.8, time.time())

    assert f"Yes, to {NEW}" in site.text("/")
