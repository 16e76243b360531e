"""`make dist` refuses a binary that would not load on an old, bare system."""

import pytest

from tests.binaries import compile_library
from tools.installer.libraries import copy_needed, problems_in

NEEDS_2_25 = "int getentropy(void *, unsigned long); int draw(void *to) { return getentropy(to, 1); }"


def test_a_newer_glibc_is_named(tmp_path):
    compile_library(tmp_path / "new.so", NEEDS_2_25)
    assert problems_in(tmp_path, "2.17") == ["new.so needs GLIBC_2.25, which glibc 2.17 lacks"]
    assert problems_in(tmp_path, "2.25") == []


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_library_must_be_found_wherever_the_folder_is(tmp_path, is_absolute):
    helper = compile_library(tmp_path / "lib/libhelper.so")
    compile_library(tmp_path / "module.so", needs=[helper], rpath=helper.parent if is_absolute else None)
    assert problems_in(tmp_path, "2.17") == ["module.so needs libhelper.so, and would not find it in the installer"]


@pytest.mark.parametrize(("kind", "count"), [("rpath", 0), ("runpath", 1)])
def test_only_an_rpath_serves_the_libraries_that_a_file_loads(tmp_path, kind, count):
    inner = compile_library(tmp_path / "lib/libinner.so")
    outer = compile_library(tmp_path / "lib/libouter.so", needs=[inner])
    compile_library(tmp_path / "module.so", needs=[outer], **{kind: "$ORIGIN/lib"})
    assert len(problems_in(tmp_path, "2.17")) == count


def test_only_needed_libraries_are_copied_and_they_are_checked_too(tmp_path):
    source, tree = tmp_path / "conda", tmp_path / "tree"
    inner = compile_library(source / "libinner.so", NEEDS_2_25)
    outer = compile_library(source / "libouter.so", needs=[inner])
    compile_library(source / "libunused.so")
    compile_library(tree / "module.so", needs=[outer], rpath="$ORIGIN/lib")
    (tree / "lib").mkdir()
    copy_needed(tree, source)
    assert sorted(path.name for path in (tree / "lib").iterdir()) == ["libinner.so", "libouter.so"]
    assert problems_in(tree, "2.17") == ["lib/libinner.so needs GLIBC_2.25, which glibc 2.17 lacks"]
