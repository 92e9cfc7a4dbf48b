"""Print the tables of docs/performance.md. Name jobs to run only those. The machine should be idle."""

import argparse
import importlib
import os

os.environ["TQDM_DISABLE"] = "1"  # TransformerLens would draw a bar for each sweep

import torch

TABLES = {
    "Beside peers": ["peers", "hooks", "gpt2", "edges", "training"],
    "Ten times the trajectories": ["scaling"],
    "Whole commands": ["commands"],
    "Keeping freed memory": ["allocator"],
    "The shipped models": ["accuracy"],
    "Steadiness and coverage": ["steadiness"],
    "Laws": ["laws", "equations"],
    "Planted circuits and features": ["circuits"],
    "The tokenised model": ["tokenised"],
    "Recordings": ["tables"],
    "On a GPU": ["gpu"],
}


def cell(value):
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") if isinstance(value, float) else value


def print_table(title, rows):
    columns = None
    for row in rows:
        if list(row) != columns:
            columns = list(row)
            print(f"\n{title}\n\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="names from the JOBS of the files beside this one (default: all)")
    parser.add_argument("--gpu", action="store_true", help="only the GPU's table, which needs none of the peers")
    args = parser.parse_args()
    if args.gpu and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    wanted = {t: m for t, m in TABLES.items() if (torch.cuda.is_available() if m == ["gpu"] else not args.gpu)}
    jobs = {
        title: [job for name in names for job in importlib.import_module(name).JOBS] for title, names in wanted.items()
    }
    names = [job.__name__ for table in jobs.values() for job in table]
    if unknown := set(args.jobs) - set(names):
        parser.error(f"unknown jobs: {', '.join(unknown)}. Choose from: {', '.join(names)}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    with torch.no_grad():
        for title, table in jobs.items():
            print_table(title, (row for job in table if job.__name__ in (args.jobs or names) for row in job()))
