"""The probe of CUDA's libraries, on small libraries that load their parts as cuDNN 9 does."""

import json
import subprocess
import sys

import pytest

from hpcenv import folders

MAIN = """
#include <dlfcn.h>
long cudnnGetVersion(void) { return *(long *)dlsym(dlopen("libcudnn_graph.so.9", RTLD_NOW), "version"); }
"""
PROBE = """
import ctypes, json, sys, cuda_libraries
ctypes.CDLL(sys.argv[1])
print(json.dumps(cuda_libraries.report(["libcudnn.so.9"], already_open=True)["libraries"]["libcudnn.so.9"]))
"""


def compile_library(file, source):
    file.parent.mkdir(exist_ok=True)
    linking = f"-Wl,-soname,{file.name},--enable-new-dtags,-rpath,$ORIGIN"
    subprocess.run(["gcc", "-shared", "-fPIC", linking, "-o", file, "-xc", "-"], input=source, text=True, check=True)


@pytest.mark.parametrize(("first", "version"), [("wheel", 91900), ("module", 91400)])
def test_a_part_of_cudnn_from_another_folder_is_seen(tmp_path, first, version):
    compile_library(tmp_path / "wheel/libcudnn.so.9", MAIN)
    compile_library(tmp_path / "wheel/libcudnn_graph.so.9", "long version = 91900;")
    compile_library(tmp_path / "module/libcudnn_graph.so.9", "long version = 91400;")
    env = {"LD_LIBRARY_PATH": tmp_path / first, "PYTHONPATH": folders.NODE_PROGRAMS}
    command = [sys.executable, "-B", "-c", PROBE, tmp_path / "wheel/libcudnn.so.9"]
    facts = json.loads(subprocess.check_output(command, env=env))
    assert facts["version"] == version
    assert facts["foreign_parts"] == ([] if first == "wheel" else [str(tmp_path / "module/libcudnn_graph.so.9")])
