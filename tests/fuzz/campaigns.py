"""What the campaigns over seeds share: their options, trying seeds side by side, and counting faults."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def parse_options(description, runs):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=runs, help=f"how many seeds to try (default: {runs})")
    parser.add_argument("--seed", type=int, default=1, help="the first seed (default: 1)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="seeds at a time (default: one for each core)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="copy each trial that has a fault here")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("finding a trial's processes needs Linux's /proc")
    return options


def try_seeds(try_one, options):
    """The finding of each seed. Faults are printed as they are found."""
    findings = []
    workers = ThreadPoolExecutor(options.jobs)
    try:
        for finding in workers.map(try_one, range(options.seed, options.seed + options.runs)):
            findings.append(finding)
            for fault, detail in finding.faults:
                print(f"seed {finding.seed}: {fault}: {detail}", flush=True)
    finally:
        workers.shutdown(cancel_futures=True)
    return findings


def count_faults(findings, kinds):
    """Print how many there are of each kind, and return the exit code."""
    faults = Counter(fault for finding in findings for fault, _ in finding.faults)
    for kind in kinds:
        print(f"{faults[kind]:6} {kind}")
    return 1 if faults else 0
