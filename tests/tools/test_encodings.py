import pytest

from mini_agent.redaction import keep_secret
from mini_agent.workspace import textfile
from tests.support.command import KEY
from tests.support.server import call, edit, read, write

SAMPLES = {"gbk": "温度", "shift_jis": "日本語", "cp1252": "café", "cp1251": "Привет"}


@pytest.fixture
def file(workspace):
    return workspace / "a"


@pytest.mark.threat("foreign-text")
@pytest.mark.parametrize("block", [3, 1000])
@pytest.mark.parametrize(("encoding", "word"), SAMPLES.items())
async def test_a_read_is_flagged_until_the_encoding_is_named(
    tools, file, monkeypatch, encoding, word, block
):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", block)
    file.write_bytes(f"x = {word}\r\nend\r\n".encode(encoding))
    flagged = await tools.ok(read("a", limit=1))
    assert "\n[This file is not valid utf-8" in flagged
    assert flagged.endswith("]\n[Lines 1-1. Go on with offset=2.]")
    assert await tools.ok(read("a", encoding=encoding)) == f"x = {word}\nend\n"
    assert "not valid ascii" in await tools.ok(read("a", encoding="ascii"))


async def test_a_real_replacement_character_is_not_flagged(tools, file):
    file.write_text("\ufffd")
    assert await tools.ok(read("a")) == "\ufffd"


@pytest.mark.threat("foreign-text")
async def test_a_search_names_the_files_that_it_may_have_misread(tools, file):
    file.write_bytes("# 温度\nx = 1\n".encode("gbk"))
    note = "[Non-ASCII text may be missed or wrong in: a. Give their encoding.]"
    assert await tools.ok(call("search", pattern="温度")) == f"No matches.\n{note}"
    assert (await tools.ok(call("search", pattern="#"))).endswith(note)
    assert await tools.ok(call("search", pattern="x = 1")) == "a:2:x = 1"
    found = await tools.ok(call("search", pattern="温度", encoding="gbk"))
    assert found.startswith("a:1:# 温度\n[All was read")


@pytest.mark.parametrize("encoding", [*SAMPLES, "utf-16-le", "utf-16", "utf-8-sig"])
async def test_a_named_encoding_writes_the_right_character(tools, file, encoding):
    text = f"{SAMPLES.get(encoding, 'é')} = 20 C\r\n"
    file.write_bytes(text.encode(encoding))
    await tools.ok(edit("a", "20 C", "20 °C", encoding=encoding))
    expected = text.replace("20 C", "20 °C").encode(encoding)
    assert file.read_bytes() == expected
    await tools.ok(write("a", await tools.ok(read("a", encoding=encoding)), encoding=encoding))
    assert file.read_bytes() == expected


@pytest.mark.threat("foreign-encoding")
@pytest.mark.parametrize(
    ("data", "attempt", "reason"),
    [
        ("a 度".encode("gbk"), edit("a", "a", "°C"), "not all ASCII"),
        (b"a \xe9", edit("a", "\ufffd", ""), "not all ASCII"),
        (b"a \xe9", write("a", "é"), "not all ASCII"),
        (b"a \xe9", write("a", "a \ufffd", encoding="utf-8"), "would lose"),
        (b"a \xe9", edit("a", "a", "é", encoding="utf-8"), "not valid utf-8"),
        (b"a \xe9", edit("a", "a", "日本", encoding="cp1252"), "cannot hold '日'"),
        (b"a \xe9", write("a", "日本", encoding="cp1252"), "cannot hold '日'"),
        ("表name".encode("shift_jis"), edit("a", "\\name", "x"), "middle of a character"),
        (b"a \x87\x90", edit("a", "a", "b", encoding="cp932"), "bytes outside the edit"),
    ],
)
async def test_a_write_that_could_be_wrong_is_refused(tools, file, data, attempt, reason):
    file.write_bytes(data)
    assert reason in await tools.error(attempt)
    assert file.read_bytes() == data


@pytest.mark.parametrize("old", ["gbk", "utf-16"])
async def test_naming_another_encoding_converts_a_file(tools, file, old):
    file.write_bytes("温度\r\n".encode(old))
    await tools.ok(write("a", await tools.ok(read("a", encoding=old)), encoding="utf-8"))
    assert file.read_bytes() == "温度\r\n".encode()


async def test_a_new_file_can_have_an_encoding(tools, file):
    await tools.ok(write("a", "温度", encoding="GBK"))
    assert file.read_bytes() == "温度".encode("gbk")


@pytest.mark.threat("unknown-encoding")
@pytest.mark.parametrize("name", ["ansi!", "base64", "rot13", "punycode", "undefined", "a\0"])
async def test_what_is_not_an_encoding_is_refused(tools, file, name):
    file.write_text("a")
    for attempt in (read("a"), edit("a", "a", "b"), write("a", "b"), call("search", pattern="a")):
        attempt.input["encoding"] = name
        assert "not a known encoding" in await tools.error(attempt)


@pytest.mark.threat("key-in-encoding")
@pytest.mark.parametrize("encoding", ["cp037", "utf-16-le", "gbk"])
async def test_the_wrong_encoding_does_not_disguise_the_key(tools, file, encoding):
    keep_secret(KEY)
    file.write_bytes(f"密{KEY}".encode().ljust(40))
    disguised = file.read_bytes().decode(encoding)[6:12]
    assert disguised not in await tools.ok(read("a", encoding=encoding))
    missed = await tools.error(edit("a", "absent", "x", encoding=encoding))
    assert missed == "old_text was not found in a."


@pytest.mark.threat("mixed-line-ends")
async def test_a_file_with_only_carriage_returns_keeps_them(tools, file):
    file.write_bytes(b"a\rb\rc\r")
    assert await tools.ok(edit("a", "b\nc", "b\nnew\nc")) == "Edited a at line 2."
    assert file.read_bytes() == b"a\rb\rnew\rc\r"
    await tools.ok(write("a", await tools.ok(read("a")) + "d\n"))
    assert file.read_bytes() == b"a\rb\rnew\rc\rd\r"
    await tools.ok(edit("a", "\r", "\n", replace_all=True))
    assert file.read_bytes() == b"a\nb\nnew\nc\nd\n"


@pytest.mark.parametrize("block", [2, 1000])
async def test_among_line_feeds_a_carriage_return_is_data(tools, file, monkeypatch, block):
    monkeypatch.setattr(textfile, "BLOCK_BYTES", block)
    file.write_bytes(b"1%\r2%\rdone\nnext\r")
    assert await tools.ok(read("a")) == "1%\r2%\rdone\nnext\r"


async def test_line_ends_that_are_spelled_out_are_written_as_given(tools, file):
    file.write_bytes(b"a\rb\r")
    await tools.ok(read("a"))
    await tools.ok(write("a", "a\r\nb\n"))
    assert file.read_bytes() == b"a\r\nb\n"


@pytest.mark.threat("foreign-encoding")
async def test_another_encoding_is_not_mixed_into_a_utf8_file(tools, workspace):
    (workspace / "a").write_text("größe = 20 C")
    assert "mix two" in await tools.error(edit("a", "20 C", "20 °C", encoding="cp1252"))
    assert (workspace / "a").read_text() == "größe = 20 C"


@pytest.mark.threat("silent-skip")
async def test_a_search_in_another_encoding_says_what_it_cannot_find(tools, workspace):
    (workspace / "a").write_text("größe")
    found = await tools.ok(call("search", pattern="größe", encoding="cp1252"))
    assert "search without encoding" in found


async def test_replacing_what_was_not_plain_text_says_so(tools, workspace):
    (workspace / "a").write_text("old", encoding="utf-16-le")
    assert "now utf-8 text" in await tools.ok(write("a", "new"))
