"""What the benchmarks share: executors and Markdown tables."""

import argparse
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"


def parser(description: str | None, studies: int) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--studies", type=int, default=studies)
    arguments.add_argument("--workers", type=int, default=os.cpu_count())
    arguments.add_argument(
        "--dask", nargs="?", const="local", help="a scheduler's address, or a local cluster"
    )
    arguments.add_argument("--write", action="store_true", help="replace the tables in docs/tables")
    return arguments


@contextmanager
def executor(options: argparse.Namespace) -> Iterator[Executor]:
    # Each worker has a core; a thread pool inside it would only compete with the others.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Stops glibc from handing each large array back to the system, which costs a third of the time.
    os.environ["MALLOC_TRIM_THRESHOLD_"] = os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**25)
    if options.dask is None:
        with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
            yield pool
        return
    from distributed import Client

    local = {
        "n_workers": options.workers,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with Client(**local) if options.dask == "local" else Client(options.dask) as client:
        yield client.get_executor()


def publish(name: str, table: pd.DataFrame, write: bool) -> None:
    """Print a table and, if asked, store it for the manual to include."""
    rows = [list(table.columns), ["---"] * table.shape[1], *table.fillna("").to_numpy().tolist()]
    text = "".join("| " + " | ".join(map(str, row)) + " |\n" for row in rows)
    print(f"\n{name}\n{text}")
    if write:
        (ROOT / "docs" / "tables").mkdir(exist_ok=True)
        (ROOT / "docs" / "tables" / f"{name}.md").write_text(text)
