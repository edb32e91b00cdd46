import csv
import io
import json
import random
import zipfile

import pytest

from understudy.evaluation.scoring.case_files import load_cases
from understudy.evaluation.scoring.cases import MISSING
from understudy.policies.errors import ConfigError


@pytest.fixture
def load(tmp_path):
    def load(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_cases([tmp_path / name], ["expect.kind"])

    return load


ONE = (
    '{"id": 1, "input": "a | b, é", "expect": {"kind": "x"}, "tags": ["p", "q"], "critical": true}'
)
TWO = '{"id": "2", "input": "c\u2028d"}'
YAML = '- {id: 1, input: "a | b, é", expect: {kind: x}, tags: "p, q", critical: yes}\n'
YAML += '- {id: 2, input: "c\\u2028d"}'
ROWS = '1,"a | b, é",x,P.;ｑ; p,TRUE\n2,c\u2028d,,,\n'
CSV = "id,input,expect.kind,tags,critical\n" + ROWS
CELLS = [
    ["id", "input", "expect.kind", "tags", "critical"],
    [1, "a | b, é", "x", "p, q", True],
    [2, "c\u2028d"],
]


def workbook(*sheets):
    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return f'<c t="{"b" if value is True else "n"}"><v>{value:d}</v></c>'

    names = "".join(f'<sheet name="s{n}" r:id="r{n}"/>' for n in range(len(sheets)))
    links = "".join(
        f'<Relationship Id="r{n}" Type="worksheet" Target="worksheets/{n}.xml"/>'
        for n in range(len(sheets))
    )
    parts = {
        "_rels/.rels": '<Relationships><Relationship Id="r" Target="xl/workbook.xml" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        "xl/workbook.xml": f"<workbook><sheets>{names}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
    }
    for n, rows in enumerate(sheets):
        data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
        parts[f"xl/worksheets/{n}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, xml in parts.items():
            archive.writestr(zipfile.ZipInfo(name), xml)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.jsonl", f"{ONE}\n{TWO}"),
        ("c.jsonl", f"\ufeff# note\r\n{ONE},\r\n\r\n// note\r\n{TWO}\r\n"),
        ("c.json", f"[\n{ONE},\n{TWO},\n]"),
        ("c.json", f'{{"cases": [{ONE}, {TWO}]}}'),
        ("c.yaml", YAML),
        ("c.yml", "cases:\n" + YAML),
        ("c.csv", CSV),
        ("c.csv", CSV.replace("ｑ", "q").encode("utf-16")),
        ("c.xlsx", workbook([["Read me"]], [["Our cases"], [], *CELLS])),
        ("c.CSV", "\ufeff" + CSV.replace("\n", "\r\n") + ",,,,\r\n"),
        ("c.csv", "Our cases, May\n\n ID , Input ,Expect.Kind,Tags,Critical,\n" + ROWS),
        ("c.csv", "sep=;\nid;input;expect.kind;tags;critical\n1;a | b, é;x;p,q;x\n2;c\u2028d"),
        (
            "c.tsv",
            "\tid\tinput\texpect.kind\ttags\tcritical\n0\t1\ta | b, é\tx\tp|q\t1\n1\t2\tc\u2028d",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_files_as_people_save_them_read_the_same(load, name, text):
    one, two = load(name, text)
    assert (one.id, one.get("input"), one.get("expect.kind")) == ("1", "a | b, é", "x")
    assert (one.tags, one.critical, one.answerable) == (("p", "q"), True, True)
    assert (two.id, two.get("input"), two.tags, two.critical) == ("2", "c\u2028d", (), False)


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("c.jsonl", '{"id": 1}\n\n{"id": 2,\n{"id": 3}', "c.jsonl:3: is not valid JSON"),
        ("c.jsonl", '{"id": 1}\n{"id": "1"}', "c.jsonl:2: the id '1' is also at"),
        ("c.jsonl", '{"a": 1, "a": 2}', "c.jsonl:1: is not valid JSON: 'a' is given twice"),
        ("c.jsonl", '{"Input": 1, "input": 2}', "Input and input name one field"),
        ("c.jsonl", '{"a": NaN}', "c.jsonl:1: is not valid JSON"),
        ("c.jsonl", '{"a":' + "[" * 150 + "]" * 150 + "}", "nested over 100 deep"),
        ("c.jsonl", '{"a":' + "[" * 99_999, "c.jsonl:1: is not valid JSON"),
        ("c.json", '[\n{"id": 1},\n"text"]', "c.json:3: is 'text'"),
        ("c.json", '[{"id": 1},\n', "c.json:2: should end here with ]"),
        ("c.json", '{"cases": [{"id": 1}], "more": []}', "should end here"),
        ("c.json", "[]", "holds no rows"),
        ("c.yaml", "- id: 1\n- id: 2\n  critical: maybe", "c.yaml:2: critical is 'maybe'"),
        ("c.yaml", "id: 1", "should be a list"),
        ("c.yaml", "- id: 01\n  zips: [10115,\n    02134]", "c.yaml:3: 02134 would be read as"),
        ("c.csv", 'id,input\n1,"two\nlines"\n2,a,b', "c.csv:4: column 3 holds 'b'"),
        ("c.csv", 'id,input\n1,"open\n2,b', "c.csv:2: a quote opens"),
        ("c.csv", "id,input,Input\n1,a,b", "c.csv:1: two columns"),
        ("c.csv", "id,a,a.b\n1,a,b", "'a.b' is a part of 'a'"),
        ("c.jsonl", '{"input": "é"}'.encode("cp1252"), "is not UTF-8"),
        ("c.xlsx", "", "is not a workbook"),
        ("c.xlsx", workbook(CELLS, CELLS), "the sheets 's0' and 's1' could each hold"),
        ("c.xlsx", workbook([["id"], [1], [], [1]]), "c.xlsx:4: the id '1' is also at"),
        ("c.numbers", "", "Save it as .jsonl"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_names_its_file_line_and_cause(load, name, text, says):
    with pytest.raises(ConfigError) as raised:
        load(name, text)
    assert says in str(raised.value)


@pytest.mark.parametrize("seed", range(20))
def test_any_text_survives_csv_and_json_lines(load, tmp_path, seed):
    draw = random.Random(seed)
    pieces = [*",;|\t\"'\n#[]{}\\ é🙂", "//", "id", "\u2028"]
    texts = ["<" + "".join(draw.choices(pieces, k=draw.randrange(12))) + ">" for _ in range(20)]
    with (tmp_path / "c.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=",;\t|"[seed % 4]).writerows(
            [("id", "input"), *enumerate(texts)]
        )
    lines = "\n".join(json.dumps({"input": text}, ensure_ascii=False) for text in texts)

    for cases in (load_cases([tmp_path / "c.csv"]), load("c.jsonl", lines)):
        assert [case.get("input") for case in cases] == texts


def test_a_csv_is_read_as_excel_saves_it_on_windows(load):
    [case] = load("c.csv", 'id;input\r\n1;"“Café”\r\n5 €"\r\n'.encode("cp1252"))

    assert case.get("input") == "“Café”\n5 €"


def test_a_blank_yaml_key_is_missing_and_null_is_a_label(load):
    blank, null = load("c.yaml", "- Expect:\n    tool:\n- expect: {tool: null}")

    assert (blank.get("expect.tool"), null.get("expect.tool")) == (MISSING, None)
    # A baseline holds a hash of these.
    assert blank.fields == {"Expect": {"tool": None}}
