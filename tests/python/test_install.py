"""An installed tree serves a program outside this one, also after it has been moved."""

import os
import shutil
import subprocess

import pytest

from support.command import BUILD, ROOT, Command, mpirun

PROGRAM = """
#include <shardwright/shardwright.h>
#include <stdio.h>

int main(void)
{
    sw_comm *comm;
    if (sw_comm_create(NULL, &comm) != SW_OK) return 1;
    double sum = sw_comm_rank(comm) + 1;
    if (sw_comm_sum(comm, &sum, 1) != SW_OK) return 1;
    if (sw_comm_rank(comm) == 0) printf("%g\\n", sum);
    return sw_comm_destroy(comm) != SW_OK;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user CXX)
find_package(shardwright 0.1 REQUIRED)
add_executable(program program.cpp)
target_link_libraries(program shardwright::shardwright)
"""


def call(*argv, **env):
    env = {**os.environ, **env}
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True, env=env).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("stage")
    # --old-file keeps make from rebuilding the command under the other tests.
    make = ["make", "-C", ROOT, "--old-file=all", "install"]
    call(*make, f"BUILD={BUILD}", f"DESTDIR={stage}", "PREFIX=/opt/shardwright", MAKEFLAGS="")
    return (stage / "opt/shardwright").rename(stage / "moved")


def assert_runs(prefix, program):
    assert Command(prefix / "bin/shardwright")("run", program, ranks=3).stdout == "6\n"


def test_pkg_config(prefix, tmp_path):
    (package,) = prefix.rglob("shardwright.pc")
    flags = call("pkg-config", "--cflags", "--libs", "shardwright", PKG_CONFIG_PATH=package.parent)
    (tmp_path / "program.c").write_text(PROGRAM)
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    linking = [*flags.split(), f"-Wl,-rpath,{package.parent.parent}"]
    call("cc", *strict, tmp_path / "program.c", "-o", tmp_path / "program", *linking)
    assert_runs(prefix, tmp_path / "program")


def test_find_package_from_cpp(prefix, tmp_path):
    (tmp_path / "program.cpp").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "build")
    assert_runs(prefix, tmp_path / "build/program")


def assert_regression_learns(output, world):
    first, last, where = output.splitlines()
    assert first == "step 1: loss 1184.000000000"
    assert float(last.removeprefix("step 200: loss ")) < 3
    assert where == world


def test_the_standalone_example(prefix, tmp_path):
    source = shutil.copy(ROOT / "examples/standalone/regression.c", tmp_path)
    (package,) = prefix.rglob("shardwright.pc")
    flags = call("pkg-config", "--cflags", "--libs", "shardwright", PKG_CONFIG_PATH=package.parent)
    program = tmp_path / "regression"
    call("cc", source, *flags.split(), f"-Wl,-rpath,{package.parent.parent}", "-o", program)
    output = Command(prefix / "bin/shardwright")("run", program, ranks=2).stdout
    assert_regression_learns(output, "2 ranks over shm")


def test_the_standalone_example_adopts_a_communicator(prefix, tmp_path):
    launcher = mpirun(3)
    source = shutil.copytree(ROOT / "examples/standalone", tmp_path / "source")
    call("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DADOPT_MPI=ON")
    call("cmake", "--build", tmp_path)
    assert_regression_learns(call(*launcher, tmp_path / "regression"), "2 ranks over mpi")


def test_the_library_exports_its_own_names_alone(prefix):
    (library,) = prefix.rglob("libshardwright.so")
    names = call("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert "sw_comm_create" in names
    assert [name for name in names if not name.startswith("sw_")] == []
    assert (prefix / "share/man/man1/shardwright.1").exists()
