import re
import subprocess
import sys

import httpx

from tests.support.gateway import environment
from tests.support.simulator import wait_until


def test_the_demo_tells_its_story_with_no_key_and_then_stays(tmp_path):
    env = environment(UNDERSTUDY_STORE=f"sqlite:///{tmp_path}/mine.db", PYTHONUNBUFFERED="1")
    del env["OPENROUTER_API_KEY"]
    command, story = [sys.executable, "-m", "understudy.gateway", "demo", "--stay"], ""

    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            for line in demo.stdout:
                story += line
                if line.startswith("Try:"):
                    break
            metrics_url = re.search(r"http://\S+/metrics", story)[0]

            def served():
                series = r'understudy_requests_total{outcome="ok",route="books"} (\S+)'
                return float(re.search(series, httpx.get(metrics_url).text)[1])

            at_first = served()
            wait_until(lambda: served() > at_first + 2)
        finally:
            demo.terminate()

    story = " ".join(story.split())
    assert demo.returncode == 0
    assert "The models are simulated" in story
    assert "sanitized 300 logged searches" in story
    assert re.search(r"PASS sim-west/\w+ costs \d+% less", story)
    assert "FAIL sim-east/cheap" in story and "is blocked, with exit code 1" in story
    assert "FAIL sim-east/fluent answers fluently, but the judge" in story
    assert int(re.search(r"rolled back after (\d+) of its searches", story)[1]) <= 20
    assert "and 0 users saw its empty page" in story
    assert "first choice for 100 of 100" in story
    assert not list(tmp_path.iterdir())
