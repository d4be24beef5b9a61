"""Time and memory of WebShop and search QA at ten times their data: python tests/growth.py

It reads $WEBSHOP_DATA (as the indexer writes it) and $SEARCH_QA_DATA, and repeats their records under new ids.
"""

import gzip
import json
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from evoke.envs.search.suite import SearchQA
from evoke.envs.webshop.goals import nouns
from evoke.envs.webshop.products import Product
from evoke.envs.webshop.suite import WebShop
from evoke.runtime.stages import RunFolder
from evoke.settings import load_settings


def renamed(key, copy):
    return f"{copy}{key[1:]}"


def repeat_lines(path, times, changed):
    with gzip.open(path) as file:
        rows = [json.loads(line) for line in file]
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(json.dumps(changed(row, copy)) + "\n" for copy in range(times) for row in rows)


def more_products(folder, times):
    def changed(row, copy):
        return {"product": row["product"] | {"asin": renamed(row["product"]["asin"], copy)}}

    repeat_lines(next(folder.glob("documents*")), times, changed)
    notes = json.loads((path := next(folder.glob("items_ins_v2*"))).read_text())
    path.write_text(json.dumps({renamed(asin, copy): note for copy in range(times) for asin, note in notes.items()}))


def more_passages(folder, times):
    repeat_lines(folder / "corpus.jsonl.gz", times, lambda row, copy: row | {"id": f"{row['id']}{'+' * copy}"})


def measure(kind, runs):
    """In a process of its own, so that the peak is this job's."""
    settings, figures = load_settings("laptop", {"benchmark": kind.name}), {}
    nouns(Product(asin="", name="spaCy's model is no part of the data"))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for name in ("first opening", "second opening"):
        began = time.process_time()
        benchmark = kind(settings, RunFolder(runs))
        figures[f"{name} (s)"] = time.process_time() - began
    index, began = benchmark.shop.index if kind is WebShop else benchmark.index, time.process_time()
    for task in benchmark.tasks("test")[:200]:
        index.search(task.goal.text, 50)
    figures["200 searches (s)"] = time.process_time() - began
    return figures | {"memory (MiB)": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 2**10}


if __name__ == "__main__":
    for kind, variable, grow in (WebShop, "WEBSHOP_DATA", more_products), (SearchQA, "SEARCH_QA_DATA", more_passages):
        source, sizes = os.environ[variable], []
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(1) as pool:
                os.environ[variable] = str(shutil.copytree(source, Path(root, "data")))
                with ProcessPoolExecutor(1) as writer:
                    writer.submit(grow, Path(root, "data"), times).result()
                sizes.append(pool.submit(measure, kind, Path(root, "runs")).result())
        for name, small in sizes[0].items():
            print(f"{kind.name}, {name}: {small:.2f}, {sizes[1][name]:.2f}, ratio {sizes[1][name] / small:.1f}")
