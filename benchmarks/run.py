"""Print the tables of docs/performance.md. Name jobs to run only those. The machine should be idle."""

import argparse
import os

os.environ["TQDM_DISABLE"] = "1"  # TransformerLens would draw a bar for each sweep

import accuracy
import commands
import gpu
import peers
import torch


def cell(value):
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") if isinstance(value, float) else value


def print_table(rows):
    for number, row in enumerate(rows):
        if number == 0:
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(cell, row.values()))} |", flush=True)


if __name__ == "__main__":
    names = [job.__name__ for module in (peers, commands, accuracy, gpu) for job in module.JOBS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(names))
    chosen = parser.parse_args().jobs or names
    if unknown := set(chosen) - set(names):
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    with torch.no_grad():
        for module in (peers, commands, accuracy, gpu):
            print_table(row for job in module.JOBS if job.__name__ in chosen for row in job())
