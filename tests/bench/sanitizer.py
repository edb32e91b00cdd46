"""Prints the sanitizer's accuracy on a file of labelled texts, then its cost.

python -m tests.bench.sanitizer [FILE] [--misses] [--hostile] [--names introduced] [--name-model ID]

FILE is UTF-8, with one text a line and ⏎ for a line break. ⟦kind:value⟧ marks what must go: the
kinds `name` and `mention` count as names, and any other as a structured value. A text with no mark
must stay as it is. Lines that start with "# " are comments, and `# section: public` heads the
prompts about well-known people or books, up to the next `# section: WORD`.
"""

import argparse
import json
import resource
import time
from pathlib import Path

import psutil

from tests.support import sanitizer_set as labelled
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
    "hex groups": lambda n: "a1:" * (n // 3),
    "spoken digits": lambda n: "one nine " * (n // 9),
    "cues": lambda n: "my name is I'm rue call " * (n // 24),
    "key headers": lambda n: "-----BEGIN PRIVATE KEY-----\n" * (n // 28),
    "URL starts": lambda n: "://a:sk-/reset" * (n // 14),
    "cookies": lambda n: "cookie: a=b1; " * (n // 14),
    "mail headers": lambda n: "Aa Bb <a@ @gmail " * (n // 17),
    "commands": lambda n: "mysql redis-cli user a auth=(" * (n // 29),
    "a name's first letters": lambda n: "My name is Adaeze. " + "AdaAda" * (n // 6),
    "capitals": lambda n: "1 Aa Bb Road " * (n // 13),
    "names": lambda n: "Ada Okafor and Mr Will Long, " * (n // 29),
    "titles of books": lambda n: "a The Ada Of The Long Rose " * (n // 27),
    "short lines": lambda n: "Ada\n" * (n // 4),
    "Chinese names": lambda n: "王李张" * (n // 9),
    "id cues": lambda n: "my passport number is ABC " * (n // 26),
    "birth cues": lambda n: "born dob 1 " * (n // 11),
    "addresses": lambda n: "12 Aa Bb, Cc Dd, " * (n // 17),
    "titles and initials": lambda n: "Mr. A. van der " * (n // 15),
    "keys": lambda n: "key a1B2c3D4e5+" * (n // 15),
    "listed codes": lambda n: "PIN " + "6035-9172, " * (n // 11),
    "numbers beside names": lambda n: "Ada Okafor 48213 code is A1-2B " * (n // 31),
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


def print_accuracy(result, show_misses):
    for group in (labelled.NAMES, labelled.STRUCTURED, labelled.PUBLIC, labelled.HARMLESS):
        if total := result.total[group]:
            count = result.right[group] if "removed" in group else total - result.right[group]
            print(f"| {group} | {count / total:.1%} ({count} of {total}) |")
    for group, example in result.wrong if show_misses else ():
        print(f"{group}: {example}")


def print_speed(sanitizer, shapes, sizes_kb):
    for name, make in shapes.items():
        texts = [make(kb * 1000) for kb in sizes_kb]
        rates = [seconds(sanitizer, sample(it), 3) * 1e6 / len(it.encode()) for it in texts]
        cells = ", ".join(f"{ms:.1f} at {kb} KB" for ms, kb in zip(rates, sizes_kb, strict=True))
        print(f"| CPU ms a kilobyte: {name} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, default=labelled.FOLDER / "everyday.txt")
    parser.add_argument("--misses", action="store_true", help="show each text that went wrong")
    parser.add_argument("--hostile", action="store_true", help="also time input made to be slow")
    parser.add_argument("--names", default="remove", choices=["remove", "introduced"])
    parser.add_argument("--name-model")
    arguments = parser.parse_args()
    before = psutil.Process().memory_info().rss
    sanitizer = Sanitizer(names=arguments.names, name_model=arguments.name_model)
    loading_s = seconds(sanitizer, "Ask Ada about the heating", 1)
    result = labelled.score_file(sanitizer, arguments.file)
    kept = psutil.Process().memory_info().rss - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print("| | Measured |\n|---|---|")
    print_accuracy(result, arguments.misses)
    print(f"| More memory | {kept / 1e6:.0f} MB, and {peak / 1e6:.0f} MB at the peak |")
    print(f"| CPU for the first text | {loading_s:.2f} s |")
    sections = labelled.read_sections(arguments.file).values()
    dense = "\n".join(labelled.unmarked(text) for texts in sections for text in texts)
    prose = "The heating has been off since the weekend, and the 2 radiators upstairs are cold. "
    shapes = {
        "prose": lambda n: "I'm Ada Okafor, on 07700 900461. " + prose * (n // len(prose)),
        "the labelled texts": lambda n: (dense * (n // len(dense) + 1))[:n],
        **(HOSTILE if arguments.hostile else {}),
    }
    print_speed(sanitizer, shapes, (1,) if arguments.name_model else (1, 50, 400))


if __name__ == "__main__":
    main()
