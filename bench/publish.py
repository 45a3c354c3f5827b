"""Writes the benchmarks' saved figures into the docs, between <!-- NAME --> and <!-- end -->."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from bench import (
    binding,
    checkpoint,
    details,
    hosts,
    lora,
    plan_memory,
    quality,
    rank_memory,
    recovery,
    step_profile,
    tables,
    traffic,
)
from bench.chart import chart
from bench.results import comparisons_in

NEXT_PROCESSOR = "<!-- another processor -->"


def conditions_of(record: dict[str, Any], target: str) -> str:
    template = "From `make {target}` on {cores} cores of {processor}, with {ranks} ranks."
    if target in ["bench", "bench-checkpoint", "bench-torch"]:
        template += " PyTorch {torch}, transformers {transformers}."
    return template.format(target=target, **record["conditions"])


def rows_of(record: dict[str, Any]) -> list[list[str]]:
    return [row for rows in record["figures"].values() for row in rows]


def replace_section(page: Path, name: str, *paragraphs: str) -> None:
    body = "\n\n".join(paragraph.strip() for paragraph in paragraphs)
    pattern = re.compile(f"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    text, count = pattern.subn(lambda found: f"{found[1]}{body}\n{found[2]}", page.read_text())
    if count != 1:
        sys.exit(f"{page} must have one <!-- {name} -->")
    page.write_text(text)


def replace_own_part(page: Path, name: str, processor: str, *paragraphs: str) -> None:
    """The section has a part for each processor, which its first line names."""
    section = page.read_text().partition(f"<!-- {name} -->\n")[2].partition("<!-- end -->")[0]
    parts = re.split("^(?=From `make )", section, flags=re.MULTILINE)[1:]
    own = re.compile(f".* of {re.escape(processor)}[,.]")
    place = next((i for i, part in enumerate(parts) if own.match(part)), len(parts))
    replace_section(page, name, *parts[:place], *paragraphs, *parts[place + 1 :])


def publish_training(record: dict[str, Any], page: Path) -> None:
    """Each processor has a section and a chart of its own."""
    processor = record["conditions"]["processor"]
    label = "-".join(re.findall("[a-z0-9]+", processor.lower()))
    if f"<!-- {label} -->" not in page.read_text():
        section = f"### {processor}\n\n<!-- {label} -->\n<!-- end -->\n\n{NEXT_PROCESSOR}"
        page.write_text(page.read_text().replace(NEXT_PROCESSOR, section))
    comparisons = comparisons_in(record)
    page.with_name(f"{label}.svg").write_text(chart(comparisons))
    image = f"![Time and memory of a step, beside PyTorch]({label}.svg)"
    summary = [conditions_of(record, "bench"), tables.ratios(comparisons), image]
    replace_section(page, label, *summary, tables.runs(comparisons))


def publish(name: str, record: dict[str, Any], docs: Path) -> None:
    page, processor = docs / "benchmarks.md", record["conditions"]["processor"]
    if name.startswith("training"):
        publish_training(record, page)
    elif name == "lora":
        conditions = "From `make bench-lora` on {cores} cores of {processor}. PyTorch {torch}."
        figures = lora.tables_of(record["figures"])
        replace_own_part(page, name, processor, conditions.format(**record["conditions"]), *figures)
    elif name == "quality":
        conditions = "From `make bench-quality` on {processor}.".format(**record["conditions"])
        replace_section(page, name, conditions, quality.summarise(record["figures"])[0])
    elif name == "checkpoint":
        table = tables.table(checkpoint.TITLES, rows_of(record))
        conditions = conditions_of(record, "bench-checkpoint")
        replace_section(docs / "checkpoints.md", name, conditions, table)
    elif name == "binding":
        table = tables.table(binding.TITLES, rows_of(record))
        replace_section(docs / "pytorch.md", name, conditions_of(record, "bench-torch"), table)
    elif name == "rank_memory":
        table = tables.table(rank_memory.TITLES, rows_of(record))
        replace_section(docs / "pytorch.md", name, conditions_of(record, "bench-torch"), table)
    elif name == "details":
        table = tables.table(details.TITLES, rows_of(record))
        replace_own_part(page, name, processor, conditions_of(record, "bench-details"), table)
    elif name == "profile":
        table = step_profile.table_of(record["figures"])
        conditions = conditions_of(record, "bench-profile")
        replace_own_part(docs / "kernels.md", name, processor, conditions, table)
    elif name == "data":
        conditions = "From `make bench-data` on {cores} cores of {processor}."
        replace_section(
            docs / "data.md",
            name,
            conditions.format(**record["conditions"]),
            *record["figures"].values(),
        )
    elif name == "hosts":
        conditions = "From `make bench-hosts` on {cores} cores of {processor}. PyTorch {torch}."
        figures = hosts.tables_of(record["figures"])
        replace_section(
            docs / "clusters.md", name, conditions.format(**record["conditions"]), *figures
        )
    elif name == "recovery":
        table = tables.table(recovery.TITLES, rows_of(record))
        replace_section(docs / "clusters.md", name, conditions_of(record, "bench-recovery"), table)
    elif name == "traffic":
        table = tables.table(traffic.COST_TITLES, rows_of(record))
        replace_section(docs / "clusters.md", name, conditions_of(record, "bench-traffic"), table)
    else:
        table = tables.table(plan_memory.TITLES, rows_of(record))
        conditions = conditions_of(record, "bench-plan")
        replace_own_part(docs / "planning.md", name, processor, conditions, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="the saved figures")
    parser.add_argument("--docs", type=Path, default=Path("docs"))
    parser.add_argument("--tiny", action="store_true", help="also take figures of stand-in models")
    args = parser.parse_args()
    for name in [
        "training",
        "training-avx2",
        "lora",
        "quality",
        "binding",
        "rank_memory",
        "details",
        "profile",
        "checkpoint",
        "plan",
        "data",
        "traffic",
        "hosts",
        "recovery",
    ]:
        path = args.out / f"{name}.json"
        record = json.loads(path.read_text()) if path.exists() else None
        if record and (args.tiny or not record["conditions"]["tiny"]):
            publish(name, record, args.docs)
            print(f"Published {path}")
        else:
            print(f"Left as it was: there are no figures of real models in {path}")


if __name__ == "__main__":
    main()
