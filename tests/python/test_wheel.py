"""The Python package, built from a git URL and installed far from the checkout."""

import os
import shutil
import site
import subprocess
import sys
import zipfile

import pytest

from support.command import ROOT

BUILD_TIMEOUT_S = 1200  # only against a hang


def run(*words, cwd, status=0, **variables):
    ours = ("PYTHONPATH", "SHARDWRIGHT_BUILD", "SHARDWRIGHT_PYTHON")
    env = {key: value for key, value in os.environ.items() if key not in ours} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run(words, cwd=cwd, env=env, timeout=BUILD_TIMEOUT_S, **pipes)
    assert result.returncode == status, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository with the working tree's files, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ["bench", "cmake", "examples", "include", "python", "src"]:
        shutil.copytree(ROOT / name, folder / name)
    for name in [".gitignore", "CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml"]:
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in [["init"], ["add", "."], [*author, "commit", "-m", "All files"]]:
        run("git", *words, cwd=folder)
    return f"git+{folder.as_uri()}"


def build_wheel(git_url, folder, **options):
    quick = ["-Ccmake.define.SW_CUDA=OFF", "-Ccmake.define.CMAKE_C_FLAGS_RELEASE=-O0"]
    pip = [sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps", *quick]
    return run(*pip, git_url, cwd=folder, **options)


def test_the_command_and_the_binding_run_from_a_wheel(git_url, text_file, tmp_path):
    build_wheel(git_url, tmp_path)
    [wheel] = tmp_path.glob("shardwright-*-py3-none-*.whl")
    assert "shardwright/py.typed" in zipfile.ZipFile(wheel).namelist()
    run(sys.executable, "-m", "venv", "--without-pip", "clean", cwd=tmp_path)
    python, command = tmp_path / "clean/bin/python", tmp_path / "clean/bin/shardwright"
    run(sys.executable, "-m", "pip", "--python", python, "install", wheel, cwd=tmp_path)

    [package] = tmp_path.glob("clean/lib/python*.??/site-packages/shardwright")
    for binary in ["bin/shardwright", "lib/libshardwright.so"]:
        lines = run("ldd", package / binary, cwd=tmp_path).splitlines()
        outside = {line.split()[0].split(".so")[0] for line in lines if str(tmp_path) not in line}
        runtime = {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s"}
        outside -= {*runtime, "libstdc++", "linux-vdso"}
        assert all("ld-linux" in name for name in outside), outside

    write = "parquet.write_table(table({'text': ['ba be']}), 'rows.parquet')"
    run(python, "-c", f"import jinja2; from pyarrow import parquet, table; {write}", cwd=tmp_path)
    flags = ["-n", "2", "--model", "bert-tiny", "--steps", "1", "--batch-size", "8", "--out", "run"]
    run(command, "train", "--data", text_file, "rows.parquet", *flags, cwd=tmp_path)
    assert (tmp_path / "run/model/model.safetensors").exists()

    # Only now does the environment get PyTorch, which the command doesn't need.
    (package.parent / "pytorch.pth").write_text("\n".join(site.getsitepackages()))
    example = shutil.copytree(ROOT / "examples/torch", tmp_path / "examples") / "parameters.py"
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    assert "hidden.weight: shape [64, 32]" in run(*torchrun, example, cwd=tmp_path)


def test_a_source_install_names_the_library_that_it_lacks(git_url, tmp_path):
    output = build_wheel(git_url, tmp_path, status=1, PKG_CONFIG_LIBDIR=str(tmp_path))
    assert "libjansson-dev" in output
