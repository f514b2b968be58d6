"""Speed against the first release and against other software. Needs an idle machine.

    python benchmarks/speed.py --shared FOLDER [--rows bfi wide] [--jobs 2] [--limit 120]

The peers need R with lavaan and MCMCpack, and the Python package mofapy2. Each measurement is a
whole warm call in a process of its own, with BLAS on one thread. speed_tasks.py has the calls.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

CHECKOUT, RELEASE = Path(__file__).resolve().parents[1], "8f2c320"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
UNITS = {"rate": "ESS per CPU s", "cpu": "CPU s", "wall": "wall s", "peak": "GB"}


class Run(NamedTuple):
    """A task of speed_tasks.py, and whose it is: ours, the release's or a peer's."""

    task: str
    who: str = "ours"

    def __str__(self):
        return f"{self.who}/{self.task}"


class Line(NamedTuple):
    """A line of the table. The target is the least factor by which ours should be better."""

    work: str
    measure: str
    ours: Run
    against: str = ""
    other: Run | None = None
    target: str = ""


def release(work, measure, task, target):
    return Line(work, measure, Run(task), "release", Run(task, "release"), target)


def peer(work, measure, task, name, theirs, target=""):
    return Line(work, measure, Run(task), name, Run(theirs, "peer"), target)


def growth(work, large, name, small):
    return Line(work, "cpu", Run(large), name, Run(small), "0.1 (linear)")


BFI, ORDINAL, WIDE = "bfi, 5 factors", "ordinal bfi, 5 factors", "200 x 2000, 10 factors"
ROWS = {
    "bfi": release(BFI, "rate", "bfi", "2"),
    "lavaan": peer(BFI, "cpu", "bfi", "lavaan, ML estimate", "lavaan_ml"),
    "mcmcpack": peer(f"{BFI}, `draws=5000`", "rate", "bfi_long", "`MCMCfactanal`", "mcmcpack", "1500"),
    "ordinal": release(ORDINAL, "rate", "ordinal", "5"),
    "wlsmv": peer(ORDINAL, "cpu", "ordinal", "lavaan, WLSMV estimate", "lavaan_wlsmv"),
    "rare": release("three ordinal tables of 150 x 10 with rare categories, to a clean verdict", "cpu", "rare", "5"),
    "loo": release("`loo` of 1000 x 15 ratings, 3 factors", "cpu", "loo", "5"),
    "buffet": release("`ibp(ordinal=False)` on bfi, to converged chains", "cpu", "buffet", "4"),
    "ordinal-buffet": release("`ibp(ordinal=True)` on bfi, to converged chains", "cpu", "ordinal_buffet", "10"),
    "wide": release(WIDE, "rate", "wide", "4"),
    "mofa": peer(WIDE, "cpu", "wide", "MOFA, variational fit", "mofa"),
    "memory": Line("200 x 20,000, 10 factors, `draws=200`, to a summary", "peak", Run("widest"), target="under 8 GB"),
    "sweep": release("`sweep` of 1 to 8 factors and `compare` on bfi, 2 cores", "wall", "sweep", "3"),
    "quickstart": release("the quickstart with an empty cache", "cpu", "quickstart", "2"),
    "more-rows": growth("10,000 x 10 ratings, `draws=200`", "tall", "1000 rows", "short"),
    "more-items": growth("200 x 20,000, `draws=200`", "widest", "2000 items", "wide_briefly"),
}  # fmt: skip


def measure(run, args):
    """Return what a task reports from a new process, or the reason that it failed."""
    root = args.release if run.who == "release" else CHECKOUT
    limit = args.limit if run.who == "release" else 0
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(root / "src"), "MPLBACKEND": "Agg"}
    with tempfile.TemporaryDirectory() as folder:
        if run.task == "quickstart" and not args.tiny:
            environment |= {
                "NUMBA_CACHE_DIR": folder,
                "PYTENSOR_FLAGS": f"base_compiledir={folder}",
            }
        order = {"task": run.task, "root": str(root), "shared": str(args.shared)}
        order |= {"tiny": args.tiny, "limit": limit}
        command = [sys.executable, CHECKOUT / "benchmarks/speed_tasks.py", json.dumps(order)]
        log, answer = Path(folder, "log"), Path(folder, "result.json")
        with log.open("w") as stream:
            subprocess.run(
                command, cwd=folder, env=environment, stdout=stream, stderr=stream, check=False
            )
        return json.loads(answer.read_text()) if answer.exists() else {"error": log.read_text()}


def number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def cell(result, measure):
    if "error" in result:
        return "failed"
    if "stopped" in result:
        clock = "wall" if measure == "wall" else "cpu"
        return f"more than {number(result[clock])} {UNITS[clock]}"
    notes = (
        [f"ESS {result['ess']:.0f} in {number(result['cpu'])} CPU s"] if measure == "rate" else []
    )
    notes += [result["note"]] if "note" in result else []
    return number(result[measure]) + (f" ({'; '.join(notes)})" if notes else "")


def advantage(ours, other, measure):
    """Say by what factor ours is better. Below 1, the other is ahead."""
    if measure not in ours or measure not in other:
        return "unknown"
    ratio = ours[measure] / other[measure] if measure == "rate" else other[measure] / ours[measure]
    return ("more than " if "stopped" in other else "") + number(ratio)


def show(line, results):
    ours, other = results[str(line.ours)], results.get(str(line.other))
    theirs = (
        [cell(other, line.measure), advantage(ours, other, line.measure)] if other else ["", ""]
    )
    cells = [line.work, UNITS[line.measure], cell(ours, line.measure), line.against, *theirs]
    print("| " + " | ".join([*cells, line.target]) + " |", flush=True)


def compare(args):
    """Print each line as soon as it is known. Return whether every measurement worked."""
    kept = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    # A run that was stopped is worth making again only under a longer limit.
    results = {
        n: r for n, r in kept.items() if "stopped" not in r or 0 < args.limit <= r["stopped"]
    }
    lines = [ROWS[name] for name in args.rows]
    runs = dict.fromkeys(run for line in lines for run in (line.other, line.ours) if run)
    runs = [run for run in runs if str(run) not in results]
    print("| work | measure | ours | against | theirs | ours is better by | target |")
    print("|---" * 7 + "|", flush=True)
    # The sweep uses two cores, so it runs alone.
    for jobs, alone in ((args.jobs, False), (1, True)):
        with ThreadPoolExecutor(jobs) as pool:
            pending = {
                pool.submit(measure, r, args): r for r in runs if (r.task == "sweep") == alone
            }
            for done in as_completed(pending):
                run = pending[done]
                result = results[str(run)] = done.result()
                if "error" in result:
                    print(f"{run} failed:\n{result['error'][-2000:]}", file=sys.stderr)
                elif args.keep and run.who != "ours":
                    kept[str(run)] = result
                    args.keep.write_text(json.dumps(kept, indent=1))
                for line in lines:
                    needed = [r for r in (line.ours, line.other) if r]
                    if run in needed and all(str(r) in results for r in needed):
                        show(line, results)
    return not any("error" in result for result in results.values())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--shared", type=Path, required=True, help="the folder with data/bfi.csv")
    parser.add_argument(
        "--release", type=Path, help=f"a copy of commit {RELEASE}; by default one is made"
    )
    parser.add_argument(
        "--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=" ".join(ROWS)
    )
    parser.add_argument(
        "--jobs", type=int, default=1, help="measurements at once; at most one a core"
    )
    parser.add_argument(
        "--limit", type=float, default=0, help="seconds after which the release's call is stopped"
    )
    parser.add_argument(
        "--keep", type=Path, help="a JSON file that keeps the release's and the peers' results"
    )
    parser.add_argument(
        "--tiny", action="store_true", help="only check that the rows run, on small tables"
    )
    args = parser.parse_args()
    if args.tiny and args.keep:
        parser.error("the results of --tiny mean nothing, so they cannot be kept")
    with tempfile.TemporaryDirectory() as folder:
        if args.release is None:
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        args.release, args.shared = Path(args.release or folder).resolve(), args.shared.resolve()
        sys.exit(not compare(args))


if __name__ == "__main__":
    main()
