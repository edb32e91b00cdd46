"""Prints the sanitizer's accuracy on the labelled texts, then its speed.

python -m tests.bench.sanitizer [--name-model ID] [--misses]
"""

import argparse
import json
import time

from tests.support.sanitizer_set import FOLDER, read_texts, score, unmarked
from understudy.evaluation.sanitizer import Sanitizer

HOSTILE = {
    "digits": lambda n: "7" * n,
    "digit groups": lambda n: "4111 " * (n // 5),
    "dotted digits": lambda n: "1." * (n // 2),
    "at signs": lambda n: "a@" * (n // 2),
    "backslashes": lambda n: "\\" * n,
    "brackets": lambda n: '[{"a":' * (n // 6),
    "brackets and spaces": lambda n: "[" + " " * n,
    "open quotes": lambda n: '["\\"\n' * (n // 5),
    "one word": lambda n: "my name is " + "a" * n,
    "labels": lambda n: "password=" * (n // 9),
    "colons": lambda n: "a:" * (n // 2),
    "cues": lambda n: "my name is I'm rue call " * (n // 24),
    "key headers": lambda n: "-----BEGIN PRIVATE KEY-----\n" * (n // 28),
    "URL starts": lambda n: "://a:sk-/reset" * (n // 14),
    "cookies": lambda n: "cookie: a=b1; " * (n // 14),
    "mail headers": lambda n: "Aa Bb <a@ @gmail " * (n // 17),
    "commands": lambda n: "mysql redis-cli user a auth=(" * (n // 29),
    "a name's first letters": lambda n: "My name is Adaeze. " + "AdaAda" * (n // 6),
    "capitals": lambda n: "1 Aa Bb Road " * (n // 13),
    "distinct emails": lambda n: " ".join(f"u{i}@h{i}.org" for i in range(n // 16)),
    "distinct phones": lambda n: ", ".join(f"+1415{2000000 + i}" for i in range(n // 14)),
    "distinct names": lambda n: json.dumps([{"surname": word(i)} for i in range(n // 24)]),
    "a long secret, nearly repeated": lambda n: json.dumps(
        {"password": "a1" * (n // 4), "text": "a1" * (n // 4 - 1)}
    ),
}


def word(number):
    return "Q" + "".join("bcdfghjklm"[int(digit)] for digit in str(number))


def sample(text):
    messages = [
        {"role": "system", "content": "You answer questions for a lettings agency. Be brief."},
        {"role": "user", "content": text},
    ]
    return {"request": {"model": "a/b", "messages": messages}, "answer": {"text": "Noted."}}


def seconds(sanitizer, document, repeats):
    timings = []
    for _ in range(repeats):
        began = time.process_time()
        sanitizer.sanitize(document)
        timings.append(time.process_time() - began)
    return sorted(timings)[repeats // 2]


def print_accuracy(sanitizer, show_misses):
    for path in sorted(FOLDER.glob("*.txt")):
        texts = read_texts(path.stem)
        result = score(sanitizer, texts)
        print(f"{path.name}: {len(texts)} texts")
        for group, total in sorted(result.total.items()):
            verb = "unchanged" if group == "harmless texts" else "removed"
            print(
                f"  {group:30} {result.right[group]:3}/{total:<3} {result.rate(group):6.1%} {verb}"
            )
        for group, example in result.wrong if show_misses else ():
            print(f"    {group}: {example}")


def print_speed(sanitizer, has_model):
    prose = "The heating has been off since the weekend, and the 2 radiators upstairs are cold. "
    personal = "My name is Ada Okafor, on 07700 900461 or ada@okafor.org. "
    cases = {"1 KB, nothing personal": prose * 10, "1 KB, three values": personal + prose * 9}
    for name, text in cases.items():
        print(
            f"{name:34} {seconds(sanitizer, sample(text), 3 if has_model else 201) * 1e3:8.2f} ms"
        )
    if has_model:
        return
    dense = "\n".join(map(unmarked, read_texts("tuning")))
    shapes = {
        "prose": lambda n: personal + prose * (n // len(prose)),
        "the labelled texts": lambda n: (dense * (n // len(dense) + 1))[:n],
        **HOSTILE,
    }
    print(f"{'ms per KB, at':34} {'50 KB':>8} {'400 KB':>8}")
    for name, make in shapes.items():
        rates = [seconds(sanitizer, sample(make(kb * 1000)), 1) * 1e3 / kb for kb in (50, 400)]
        print(f"{name:34} {rates[0]:8.2f} {rates[1]:8.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name-model")
    parser.add_argument("--misses", action="store_true", help="show each text that went wrong")
    arguments = parser.parse_args()
    chosen = Sanitizer(name_model=arguments.name_model)
    print_accuracy(chosen, arguments.misses)
    print_speed(chosen, has_model=bool(arguments.name_model))
