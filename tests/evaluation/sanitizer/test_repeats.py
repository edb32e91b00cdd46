"""A system prompt or a list of tools that repeats is searched once."""

from understudy.evaluation.sanitizer import Sanitizer
from understudy.evaluation.sanitizer import sanitizer as module

PROMPT = "Be kind to Okafor. Escalate to boss@corp.io. " + "Answer briefly and well. " * 50
TOOL = {"type": "function", "function": {"name": "find", "description": PROMPT}}


def asking(text, prompt=PROMPT):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    return {"request": {"messages": messages, "tools": [TOOL]}}


def test_it_is_searched_once_and_still_loses_what_each_request_reveals(monkeypatch):
    sanitizer, searched, detect = Sanitizer(), [], module.detect
    sanitizer.sanitize(asking("Hello"))
    monkeypatch.setattr(module, "detect", lambda text: searched.append(text) or detect(text))
    revealing = asking("My name is Ada Okafor.")

    safe = sanitizer.sanitize(revealing)

    assert "Escalate" not in "".join(searched)
    assert "Okafor" not in str(safe) and "boss@corp.io" not in str(safe)
    monkeypatch.setattr(module, "_SHORTEST_PASSAGE", 10**9)
    assert safe == Sanitizer().sanitize(revealing)


def test_the_same_text_under_other_keys_is_searched_again():
    def document(key):
        return {"request": {"tools": [{"description": PROMPT, key: "Zq Wv"}]}}

    sanitizer = Sanitizer(redact_keys=["owner"])

    assert "Zq" in str(sanitizer.sanitize(document("title")))
    assert "Zq" not in str(sanitizer.sanitize(document("owner")))
