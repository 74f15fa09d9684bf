"""Jobs of R's bnlearn, timed inside R. They need `Rscript` on PATH, with the package installed."""

import shutil
import subprocess
import sys
from pathlib import Path

_SCRIPT_PATH = Path(__file__).with_suffix(".R")


def run_bnlearn(job: str, *arguments: object) -> tuple[float, list[str]]:
    """Return the CPU time of one run of `job` in seconds, without reading its input, and the lines that it prints."""
    if shutil.which("Rscript") is None:
        sys.exit("This benchmark needs Rscript on PATH, with the package bnlearn (r-bnlearn on conda-forge).")
    command = ["Rscript", str(_SCRIPT_PATH), job, *map(str, arguments)]
    seconds, *lines = subprocess.check_output(command, text=True).splitlines()
    return float(seconds), lines
