import random

from markdown_it import MarkdownIt

from understudy.gateway.cli.markdown import escaped

PIECES = [*"\\`*_[]()<>|~&#$@!-+=.: \n", "`a_b_`", "1.", "---", "a", "http://b.test", "&amp;"]


def test_any_text_renders_as_itself():
    seeded, parser = random.Random(3), MarkdownIt().enable(["table", "strikethrough"])
    for _ in range(1000):
        text = "".join(seeded.choices(PIECES, k=seeded.randint(1, 8)))
        for keep_code in (False, True):
            blocks = parser.parse(escaped(text, keep_code=keep_code))
            spans = [span for block in blocks for span in block.children or ()]
            assert {block.type.partition("_")[0] for block in blocks} <= {"paragraph", "inline"}
            assert {span.type for span in spans} <= {"text", "code_inline" if keep_code else ""}
            if not keep_code:
                assert "".join(span.content for span in spans) == " ".join(text.split())


def test_our_own_commands_stay_code():
    line = "Run `understudy calibrate my_judge.yaml --max-cost 1`."
    assert escaped(line, keep_code=True) == line
