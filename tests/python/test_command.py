"""Help, the manual page, --config and `run`."""

import json
import re
import shutil
import subprocess

import pytest

from support.command import BUILD, ROOT, weights_digest


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*[a-z]", text))


@pytest.fixture(scope="module")
def helps(shardwright):
    listing = shardwright("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = [line.split()[0] for line in listing.splitlines()]
    return {name: shardwright(name, "--help").stdout for name in names}


def test_help(shardwright, helps):
    assert {"train", "eval", "predict", "tokenize", "plan", "run"} <= set(helps)
    for name, text in helps.items():
        assert text.startswith(f"Usage: shardwright {name} ")
    assert "--lr" in flags_in(helps["train"]) - flags_in(helps["eval"])
    assert shardwright("help", "plan").stdout == helps["plan"]
    assert "Commands:" in shardwright(status=2).stderr
    assert re.fullmatch(r"shardwright \d+\.\d+\.\d+\n", shardwright("--version").stdout)


def test_the_manual_page_renders_and_has_every_flag(helps):
    argv = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", BUILD / "shardwright.1"]
    page = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    assert flags_in(" ".join(helps.values())) <= flags_in(page.stdout)


def test_the_docs_name_every_flag(helps):
    docs = " ".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert flags_in(" ".join(helps.values())) - flags_in(docs) == set()


def test_config_equals_flags_and_flags_win(shardwright, small_bert, text_file, tmp_path):
    config = tmp_path / "run.json"
    settings = {
        "model": str(small_bert),
        "data": [str(text_file), str(text_file)],
        "optimizer": "lamb",
        "betas": [0.8, 0.99],
        "batch-size": 9,
        "no_shuffle": True,
        "from_scratch": False,
        "mesh": [1, 2],
        "weight_decay": 0.123456789,
        "seed": 3,
        "epochs": 5,
        "ema": None,
    }
    config.write_text(json.dumps(settings))
    shardwright("train", config=config, out=tmp_path / "a", seed=4, steps=3, data=text_file)
    typed = settings | {"betas": "0.8,0.99", "mesh": "1x2", "epochs": None, "data": text_file}
    shardwright("train", **typed | {"seed": 4}, out=tmp_path / "b", steps=3)
    assert weights_digest(tmp_path / "a") == weights_digest(tmp_path / "b")
    assert shardwright.json("eval", config=config)["samples"] == 2 * 67
    assert shardwright.json("plan", "--json", config=config)["ranks"] == 2


def test_a_tilde_is_the_home_folder(shardwright, small_bert, text_file, tmp_path):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    shutil.copytree(small_bert, home / "bert")
    shutil.copy(text_file, home / "text.txt")
    shutil.copy(text_file, home / "held-out.txt")
    elsewhere.mkdir()
    shutil.copy(text_file, elsewhere / "~no such user.txt")
    paths = {"model": "~/bert", "data": ["~/text.txt", "~no such user.txt"], "out": "~/run"}
    (home / "run.json").write_text(json.dumps(paths | {"cache_dir": "~/tokens", "steps": 1}))
    words = ["--config=~/run.json", "--trace=~/trace.json", "--eval-data=~/held-out.txt"]
    shardwright("train", *words, env={"HOME": str(home)}, cwd=elsewhere)
    assert all((home / name).exists() for name in ["run/model", "tokens", "trace.json"])
    assert len(list(elsewhere.iterdir())) == 1


@pytest.mark.parametrize(
    "content, cause",
    [
        ('{"learning_rate": 1}', 'did you mean "lr"?'),
        ('{"config": "other.json"}', 'unknown setting "config"'),
        ('{"steps": 1.5}', "not '1.5'"),
        ('{"steps": {}}', "--steps takes N"),
        ('{"model": 5}', "in quotes"),
        ('{"no_shuffle": "yes"}', "true or false"),
        ('{"lr": 1,\n"lr": 2}', "2"),
        ("[]", "object"),
    ],
)
def test_a_bad_config_is_named(shardwright, tmp_path, content, cause):
    config = tmp_path / "run.json"
    config.write_text(content)
    assert cause in shardwright.error("train", config=config).partition(str(config))[2]


def test_run_starts_ranks_and_passes_on_a_failure(shardwright):
    result = shardwright("run", "--", "sh", "-c", 'echo "$SHARDWRIGHT_RANK" "$0"', "-n", ranks=3)
    assert sorted(result.stdout.splitlines()) == ["0 -n", "1 -n", "2 -n"]
    script = '[ "$SHARDWRIGHT_RANK" != 1 ] || exit 5'
    message = shardwright.error("run", "sh", "-c", script, ranks=2, status=5)
    assert message == "rank 1 exited with status 5"


def test_run_fails_by_a_loss_that_the_others_never_regroup_after(shardwright):
    # Without the flag rank 0 would add to the one line of the error.
    script = '[ "$SHARDWRIGHT_RANK" != 1 ] || kill -9 $$; [ $SHARDWRIGHT_ROSTER_FD ] || echo no >&2'
    message = shardwright.error("run", "--survive-losses", "sh", "-c", script, ranks=2, status=1)
    assert message.startswith("rank 1 was killed by signal 9")
    message = shardwright.error("run", "--max-replacements", "1", "true", ranks=2)
    assert message == "--max-replacements needs --survive-losses"


def test_a_full_standard_output_is_a_failure(shardwright):
    with open("/dev/full", "w") as full:
        result = subprocess.run(shardwright.argv("--version"), stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 1
    assert b"standard output" in result.stderr


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
