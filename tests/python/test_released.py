"""Today's library, command and package keep what each release in tests/released/ promised."""

import pkgutil
import re

import pytest

from recording import RELEASES, flags, headers, library, outputs, python_names, read, run, trainer
from support.command import BUILD, ROOT

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def every_entry(file):
    return pytest.mark.parametrize(
        "release, name, entry",
        [
            pytest.param(release, name, entry, id=f"{release.name}-{name}")
            for release in RELEASES
            for name, entry in read(release / file).items()
        ],
    )


def test_the_first_release_is_recorded():
    assert "0.1.0" in [release.name for release in RELEASES]


@every_release
def test_the_library_has_its_soname_and_symbols(release):
    released = read(release / "library.json")
    assert library.soname(BUILD) == released["soname"]
    assert set(released["symbols"]) - set(library.symbols(BUILD)) == set()


@every_release
def test_the_headers_have_its_functions_values_and_layouts(release, tmp_path):
    names = {path.name for path in release.glob("include/shardwright/*.h")}
    assert names <= {path.name for path in ROOT.glob("include/shardwright/*.h")}
    program = headers.comparison(release / "include", ROOT / "include")
    for symbol in read(release / "library.json")["symbols"]:
        assert f"__typeof__({symbol})" in program
    (tmp_path / "compare.c").write_text(program)
    run("cc", "-std=c11", f"-I{ROOT / 'include'}", "compare.c", "-o", "compare", cwd=tmp_path)
    assert run(tmp_path / "compare").stdout == ""


def words_and_reals(lines):
    pieces = re.split(r"(\d+\.\d+)", "\n".join(lines))
    return pieces[::2], [float(piece) for piece in pieces[1::2]]


@every_entry("examples.json")
def test_its_example_runs_on_this_library(release, name, entry, tmp_path):
    build = BUILD.resolve()
    output = library.example_output(release, entry["sources"], entry["ranks"], build, tmp_path)
    (words, reals), (released_words, released_reals) = map(
        words_and_reals, [output, entry["output"]]
    )
    assert words == released_words
    assert reals == pytest.approx(released_reals, rel=1e-3)


@every_entry("flags.json")
def test_a_command_takes_its_flags_and_keys(shardwright, release, name, entry, tmp_path):
    assert flags.refused_flags(shardwright.path, name, entry["flags"]) == []
    assert flags.refused_keys(shardwright.path, name, entry["keys"], tmp_path) == []


def test_an_unknown_flag_key_or_choice_would_be_noticed(shardwright, tmp_path):
    command = shardwright.path
    assert len(flags.refused_flags(command, "train", {"--gone": [1], "--device": ["gone"]})) == 2
    assert len(flags.refused_keys(command, "train", {"gone": [1], "device": ["x"]}, tmp_path)) == 2


@every_release
def test_the_outputs_have_its_files_and_fields(shardwright, release, tmp_path):
    released = read(release / "outputs.json")
    folder = trainer.unpack(release / "trainer" / released["sample"], tmp_path)
    for call, fields in released["calls"].items():
        today = outputs.observe(shardwright.path.resolve(), call, folder)
        assert {path: today.get(path) for path in fields} == fields, call


@every_release
def test_python_has_its_names_and_arguments(release):
    changes = [
        f"{name} {change}"
        for name, released in read(release / "python.json").items()
        for change in python_names.changes(released, pkgutil.resolve_name(name))
    ]
    assert changes == []


@pytest.mark.parametrize(
    "today, change",
    [
        (lambda a, b=1, *, c=2: 0, None),
        (lambda a=0, b=1, new=3, c=2, *more, other=4: 0, None),
        (lambda a, *, c=2: 0, "has no argument b"),
        (lambda a, new=0, b=1, *, c=2: 0, "has moved b"),
        (lambda a, *, b=1, c=2: 0, "takes b as KEYWORD_ONLY"),
        (lambda a, b=1, *, c=3: 0, "has c=3, which was 2"),
        (lambda a, b=1, *, c=2, new: 0, "needs the new argument new"),
        (property(), "can't be called"),
    ],
)
def test_arguments_may_be_added_but_not_changed(today, change):
    released = python_names.describe(lambda a, b=1, *, c=2: 0)
    assert list(python_names.changes(released, today)) == ([change] if change else [])


@pytest.mark.parametrize(
    "sample",
    [sample for release in RELEASES for sample in sorted(release.glob("trainer/*"))],
    ids=lambda path: f"{path.parents[1].name}-{path.name}",
)
def test_its_run_resumes_on_other_ranks(shardwright, sample, tmp_path):
    folder = trainer.unpack(sample, tmp_path)
    expected = read(folder / "expected.json")
    digest = trainer.exported_digest(shardwright.path, folder / "run", tmp_path / "exported")
    assert digest == expected["exported_sha256"]
    shardwright("train", config="settings.json", resume=True, ranks=3, cwd=folder)
    today = trainer.figures(folder / "run")
    # A run that started afresh would have the earlier steps too.
    assert [key for key in today if key.startswith(("step ", "eval "))] == list(expected["figures"])
    for key, line in expected["figures"].items():
        for name, value in line.items():
            near = pytest.approx(value, expected["tolerance"]) if type(value) is float else value
            assert today[key][name] == near, f"{name} of {key}"
