import codecs
import csv
import io
import random

import pytest

from shardsmith import ShardsmithError
from shardsmith.formats import tables

CLEAN = [("path", "label", "note"), ("a b.jpg", "007", "x, y"), ("c.jpg", "NA", ""), ("é.jpg", "café", 'a "b"; c')]


def written(rows=CLEAN, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def cells(data):
    return [row.cells for row in tables.read_rows("t.csv", data.encode() if isinstance(data, str) else data)]


SAVED = {
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "bars": written(delimiter="|"),
    "all quoted": written(delimiter=";", quoting=csv.QUOTE_ALL),
    "declared": "sep=;\r\n" + written(delimiter=";"),
    "bom": written().encode("utf-8-sig"),
    "utf-16": written(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": written().encode("utf-16-be"),
    "utf-32": written().encode("utf-32"),
    "crlf": written(lineterminator="\r\n"),
    "crlf written twice": written(lineterminator="\r\r\n"),
    "cr": written(lineterminator="\r"),
    "title": "Labels\nExported on 3 May, by Ann\n\n" + written(),
    "padded title": "Labels, final;;\n;;\n" + written(delimiter=";"),
    "empty rows": written([(), *CLEAN[:2], ("", "", ""), (" ",), *CLEAN[2:], ("", "", "")]),
    "spaces": written([[f" {cell}\xa0" for cell in row] for row in CLEAN]),
    "margins": written([("", *row, "", "") for row in CLEAN]),
    "short row": written().replace("NA,", "NA"),
    "no last line end": written().rstrip(),
    "dos": written() + "\x1a",
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(name):
    assert cells(SAVED[name]) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("Id,Prediction\nv_1,n01 5 6 7 8\n", [("Id", "Prediction"), ("v_1", "n01 5 6 7 8")]),
        ("n01\tcat, tabby\nn02\tdog, pug\n", [("n01", "cat, tabby"), ("n02", "dog, pug")]),
        ("1;0,5;0,25\n2;0,1;0,75\n", [("1", "0,5", "0,25"), ("2", "0,1", "0,75")]),
        ("path,labels\na.jpg,x;y\nb.jpg,y;z\n", [("path", "labels"), ("a.jpg", "x;y"), ("b.jpg", "y;z")]),
        ("a.jpg,\nb.jpg,cat\nc.jpg,dog\n", [("a.jpg", ""), ("b.jpg", "cat"), ("c.jpg", "dog")]),
        ("id1\nid2,cat\nid3,dog\n", [("id1", ""), ("id2", "cat"), ("id3", "dog")]),
        ("My keys\n0,1\n1,0\n", [("0", "1"), ("1", "0")]),
        ("a,b\n1,2\n3,4,5\n6,7\n", [("a", "b"), ("1", "2"), ("3", "4", "5"), ("6", "7")]),
        ('a, "b, c" \n', [("a", "b, c")]),
        ('{"a": 1.50, "b": ["x", 2]}\n\n{"a": "007", "b": null}', [("a", "b"), ("1.50", '["x", "2"]'), ("007", "")]),
        ('[\n {"a": "x"},\n {"a": "y"}\n]', [("a",), ("x",), ("y",)]),
    ],
)
def test_rows(text, expected):
    assert cells(text) == expected


def test_line_numbers_are_an_editors():
    data = b'sep=,\r\nA title\r\n\r\na,b\r\n1,"two\r\nlines"\r\n3,4\r\n'
    assert [row.line for row in tables.read_rows("t", data)] == [4, 5, 7]
    assert tables.read_lines("t", "\ufeff a \r\n\r\nb\x0cc\u2028d\r".encode()) == [(1, "a"), (3, "b\x0cc\u2028d")]


@pytest.mark.parametrize(("encoding", "name"), [("shift_jis", "猫"), ("cp1251", "кошка"), ("gbk", "狗")])
def test_any_encoding_can_be_named(encoding, name):
    assert tables.read_rows("t", f"a.jpg,{name}\n".encode(encoding), encoding)[0].cells == ("a.jpg", name)


@pytest.mark.parametrize(("data", "encoding"), [(b"a,b\nc,\x81\x8d\n", None), (b"a,b\nc,caf\xe9\n", "utf-8")])
def test_bytes_that_do_not_decode_are_refused_and_never_replaced(data, encoding):
    with pytest.raises(ShardsmithError, match=r"Line 2 .*--text_encoding"):
        tables.read_rows("t", data, encoding)


def test_no_code_page_is_guessed_however_late_it_shows():
    assert cells(b"a,b\n") + cells("é,è\n".encode()) == [("a", "b"), ("é", "è")]
    with pytest.raises(ShardsmithError, match=r"Line 100001 .*: \\xe9,\\xe8\. .*--text_encoding cp1252"):
        cells(b"a,b\n" * 100_000 + "é,è\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'a,b\n1,"x\n2,y\n3,z\n', "Line 2 .* quote"),
        (b'a,b\n1,"x\n2,"y"\n', "Line 2 .* quote"),
        (b'a,b\n1,2\n3,"x', "Line 3 .* quote"),
        (b"\na.jpg,x;y\nb.jpg,y;z\n", "Line 2 .* commas or at its semicolons"),
        (b"name,label\nfirst,x\0y\n", "Line 2 .* zero byte"),
        (b"PK\x03\x04\0\0", "Save the table as CSV"),
        (codecs.BOM_UTF16_LE + "a\nb".encode("utf-16-le")[:-1], "Line 2 .* UTF-16"),
        (b'{"a": 1}\n{"a": }\n', "Line 2 .* not valid JSON"),
        (b'{"a": 1}\n7\n', "Line 2 .* not a JSON object"),
        (b'{"a": ' + b"[" * 100_000, "Line 1 .* nested more than 100 levels"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_names_the_line_and_the_cause(data, message):
    with pytest.raises(ShardsmithError, match=message):
        cells(data)


def test_class_names(tmp_path):
    path = tmp_path / "classes.txt"
    path.write_bytes('007\r\n\r\n"tench, Tinca"\r\n café \r\n'.encode("utf-16"))
    assert tables.read_class_names(str(path)) == ["007", "tench, Tinca", "café"]
    path.write_text("a\nb\na\n")
    with pytest.raises(ShardsmithError, match="line 1 and line 3"):
        tables.read_class_names(str(path))


def test_random_tables_come_back_as_they_were_written():
    for seed in range(1000):
        chance = random.Random(seed)

        def cell(chance=chance):
            return "".join(chance.choices("ab07é ,;|\"'\\.#\t", k=chance.randrange(8))).strip()

        width = chance.randrange(2, 6)
        rows = [tuple(f"column{number}" for number in range(width))]
        rows += [(f"{row}.jpg", *(cell() for _ in range(width - 1))) for row in range(chance.randrange(1, 8))]
        text = chance.choice(["", "My labels\n\n"]) + written(
            rows,
            delimiter=chance.choice(",;\t|"),
            lineterminator=chance.choice(["\n", "\r\n", "\r"]),
            quoting=chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        assert cells(text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))) == rows, seed
