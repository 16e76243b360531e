"""Turning bytes into text."""

import gzip

import pytest

from hpcenv.errors import InputError
from hpcenv.spec.recipe import load_recipe
from hpcenv.spec.text import decode


@pytest.mark.parametrize("text", ["", "x: 名前\n", "# coding: cp1252\né\n", "█▏ 5%|██\r\x1b[1m±\x01\x1b[0m" * 200])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_read_even_if_it_is_short_or_not_prose(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_short_latin_text_is_read(encoding):
    assert decode("six # é\n".encode(encoding)) == "six # é\n"


@pytest.mark.parametrize("text", ["six", "# café — José\nsix\n", "AUTHOR: José Müller €\n", "DATA: 数据\n", "# 🙂\n"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_bom_keeps_every_character(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_windows_punctuation_is_kept():
    assert decode("A: “5 €” — é\n".encode("cp1252")) == "A: “5 €” — é\n"


@pytest.mark.parametrize("count", [1, 2, 500])
def test_nuls_at_the_end_are_dropped(count):
    assert decode(b"six\n" + b"\0" * count) == "six\n"


def test_a_line_that_powershell_added_in_utf16_is_refused(tmp_path):
    path = tmp_path / "requirements.txt"
    path.write_bytes(b"numpy\n" + "six  # 5 €\n".encode("utf-16-le"))
    with pytest.raises(InputError, match="mixes encodings"):
        load_recipe(path)


def test_a_compressed_file_is_not_text():
    assert decode(gzip.compress(b"six", mtime=0)) is None


@pytest.mark.parametrize("name", ["requirements.txt", "environment.yml"])
def test_a_comment_in_another_encoding_does_no_harm(tmp_path, name):
    text = "six  # 名前、。\n" if name == "requirements.txt" else "dependencies: [{pip: [six]}]  # 名前、。\n"
    (tmp_path / name).write_bytes(text.encode("shift_jis"))
    assert load_recipe(tmp_path / name).request.pip == ("six",)
