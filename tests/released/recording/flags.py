"""Each command's flags and --config keys, with values that it takes."""

import json
import re
import tempfile
from pathlib import Path

from recording import run, write

# A value for each placeholder of --help that isn't text.
VALUES = {"N": 200, "X": 0.5, "P": 0.5, "DECAY": 0.5, "SECONDS": 2.5, "CHAR": ";"}
VALUES |= {"A,B": "0.5,0.75", "RxS": "2x3"}
CONFIG_VALUES = {"A,B": [0.5, 0.75], "RxS": [2, 3]}  # which only a file can spell
NO_KEYS = ["--config", "--help"]


def _values(placeholder):
    if not placeholder:
        return [True]
    if placeholder.endswith("..."):
        return ["a", ["a", "b"]]
    if "|" in placeholder:
        return [VALUES.get(choice, choice) for choice in placeholder.split("|")]
    return [VALUES.get(placeholder, "a")]


def _words(flag, value):
    return [flag] if value is True else [flag, *(value if isinstance(value, list) else [value])]


def refused_flags(command, name, flags):
    """--help ends a command once it has parsed all that stands before."""
    calls = [_words(flag, value) for flag, values in flags.items() for value in values]
    results = [run(command, name, *words, "--help", status=None) for words in calls]
    return [result.stderr for result in results if result.returncode != 0]


def refused_keys(command, name, keys, scratch):
    """Keys are read in order, so an error about the last shows that the first was taken."""
    errors = []
    for key, values in keys.items():
        for value in values:
            (scratch / "config.json").write_text(json.dumps({key: value, "the end": 1}))
            errors.append(run(command, name, "--config", scratch / "config.json", status=2).stderr)
    return [error for error in errors if '"the end"' not in error]


def record(tree, release):
    command = tree / "build/shardwright"
    listing = run(command, "--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    entries = {}
    for name in re.findall(r"^  (\w+)", listing, re.M):
        text = run(command, name, "--help").stdout
        flags, keys = {}, {}
        for short, flag, value in re.findall(r"^  (?:(-\w), )?(--[\w-]+) ?(\S*)", text, re.M):
            flags |= dict.fromkeys(filter(None, [flag, short]), _values(value))
            if "  --config " in text and flag not in NO_KEYS:
                values = _values(value) + ([CONFIG_VALUES[value]] if value in CONFIG_VALUES else [])
                keys |= dict.fromkeys([flag[2:], flag[2:].replace("-", "_")], values)
        with tempfile.TemporaryDirectory() as scratch:
            refused = refused_flags(command, name, flags)
            refused += refused_keys(command, name, keys, Path(scratch))
        assert not refused, f"VALUES lacks something: {refused}"
        entries[name] = {"flags": flags, "keys": keys}
    write(release / "flags.json", entries)
