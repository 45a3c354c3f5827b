"""Makes chats.jsonl and topics.csv from Debian's fortunes. Usage: fortune_records.py FOLDER"""

import csv
import json
import os
import re
import sys
from pathlib import Path

COLLECTIONS = Path(os.environ.get("FORTUNES", "/usr/share/games/fortunes"))
TOPICS = ["computers", "food", "love", "science"]
SAYINGS_A_TOPIC = 150
MOST_CHARACTERS = 240


def sayings(collection: str) -> list[str]:
    path = COLLECTIONS / collection
    if not path.exists():
        sys.exit(f"{path} is missing. On Debian and Ubuntu, install fortunes.")
    texts = (" ".join(text.split()) for text in path.read_text(errors="replace").split("\n%\n"))
    return list(dict.fromkeys(text for text in texts if text.isascii() and text.isprintable()))


def write_chats(path: Path) -> None:
    with path.open("w") as file:
        for text in sayings("definitions"):
            entry = re.fullmatch(r"([\w' -]+), (?:n|v|adj)\.?: (.+)", text)
            if entry and len(text) <= MOST_CHARACTERS:
                question = {"role": "user", "content": f"Define {entry[1].lower()}."}
                answer = {"role": "assistant", "content": entry[2]}
                print(json.dumps({"messages": [question, answer]}), file=file)


def write_topics(path: Path) -> None:
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["text", "label"])
        for topic in TOPICS:
            short = [text for text in sayings(topic) if 20 <= len(text) <= MOST_CHARACTERS]
            table.writerows([text, topic] for text in short[:SAYINGS_A_TOPIC])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    write_chats(folder / "chats.jsonl")
    write_topics(folder / "topics.csv")
