"""Speed against the last release and against other software. Needs an idle machine.

    python benchmarks/speed.py --shared FOLDER [--rows bfi wide] [--sides ours peer] [--limit 120]

The peers need R with lavaan, MCMCpack and glmmTMB, and the Python package mofapy2. Each
measurement is a whole warm call in a process of its own, with BLAS on one thread. speed_tasks.py
and speed_peers.py have the calls. With --keep, runs of some sides or rows add up to one table.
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

CHECKOUT, RELEASE = Path(__file__).resolve().parents[1], "a9ceca7"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
SIDES = ("ours", "release", "peer")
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


def release(work, measure, task, target=""):
    return Line(work, measure, Run(task), "release", Run(task, "release"), target)


def peer(work, measure, task, name, theirs, target=""):
    return Line(work, measure, Run(task), name, Run(theirs, "peer"), target)


def growth(work, large, name, small):
    return Line(work, "cpu", Run(large), name, Run(small), "0.1 (linear)")


BFI, ORDINAL, WIDE = "bfi, 5 factors", "ordinal bfi, 5 factors", "200 x 2000, 10 factors"
ROWS = {
    "bfi": release(BFI, "rate", "bfi"),
    "lavaan": peer(BFI, "cpu", "bfi", "lavaan, ML estimate", "lavaan_ml"),
    "mcmcpack": peer(f"{BFI}, `draws=5000`", "rate", "bfi_long", "`MCMCfactanal`", "mcmcpack"),
    "ordinal": release(ORDINAL, "cpu", "ordinal", "2.5"),
    "wlsmv": peer(ORDINAL, "cpu", "ordinal", "lavaan, WLSMV estimate", "lavaan_wlsmv"),
    "rare": release("three ordinal tables of 150 x 10 with rare categories, to a clean verdict", "cpu", "rare"),
    "loo": release("`loo` of 1000 x 15 ratings, 3 factors", "cpu", "loo"),
    "buffet": release("`ibp(ordinal=False)` on bfi, to converged chains", "cpu", "buffet"),
    "default-buffet": release("`ibp` on bfi, to converged chains", "cpu", "default_buffet", "3"),
    "gene-buffet": release("`ibp` on 57 x 500 with 8 uneven factors", "cpu", "gene_buffet", "converged in 30 s"),
    "two-modes": release("nutrimouse, 5 factors, which has two modes", "cpu", "two_modes"),
    "ordinal-groups": release("ordinal confirmatory bfi, search by gender", "cpu", "ordinal_groups", "4"),
    "exploratory-groups": release("exploratory bfi, search by gender", "cpu", "exploratory_groups", "3"),
    "both-searches": release("confirmatory bfi, search for cross-loadings and pairs", "cpu", "both_searches", "5"),
    "student": release("Student-t bfi, 5 factors", "cpu", "student", "3"),
    "ordinal-scores": release(f"`factor_scores` of {ORDINAL}", "cpu", "ordinal_scores", "3"),
    "ordinal-loo": release(f"`loo` of {ORDINAL}", "cpu", "ordinal_loo", "3"),
    "ordinal-indices": release(f"`fit_indices` of {ORDINAL}", "cpu", "ordinal_indices", "3"),
    "compare": release("`compare` of three fits of nutrimouse", "cpu", "compare"),
    "exact-loo": release("exact LOO of two fits of nutrimouse", "cpu", "exact_loo", "3"),
    "groups": release("40 groups of 100 rows", "cpu", "many_groups"),
    "more-groups": growth("40 groups of 100 rows", "many_groups", "4 groups", "few_groups"),
    "batches": release("building with 400 batches", "cpu", "batches", "under 1 s"),
    "block": release("a `factor_block` of Holzinger-Swineford with an outcome, compiling included", "cpu", "block", "2"),
    "wide": release(WIDE, "cpu", "wide", "2.5"),
    "mofa": peer(WIDE, "cpu", "wide", "MOFA, variational fit", "mofa"),
    "glmmtmb": peer("the oaks' 15 commonest taxa as counts, 5 factors", "cpu", "oaks", "glmmTMB, ML estimate", "glmmtmb"),
    "more-glmmtmb": peer("the oaks' 30 commonest taxa", "cpu", "more_oaks", "glmmTMB, ML estimate", "more_glmmtmb"),
    "memory": Line("200 x 20,000, 10 factors, `draws=200`, to a summary", "peak", Run("widest"), target="under 8 GB"),
    "sweep": release("`sweep` of 1 to 8 factors and `compare` on bfi, 2 cores", "wall", "sweep"),
    "quickstart": release("the quickstart with an empty cache", "cpu", "quickstart"),
    "more-rows": growth("10,000 x 10 ratings, `draws=200`", "tall", "1000 rows", "short"),
    "more-items": growth("200 x 20,000, `draws=200`", "widest", "2000 items", "wide_briefly"),
}  # fmt: skip


def measure(run, args):
    """Return what a task reports from a new process, or the reason that it failed."""
    root = args.release if run.who == "release" else CHECKOUT
    limit = args.limit if run.who == "release" else 0
    path = os.pathsep.join([str(root / "src"), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": path, "MPLBACKEND": "Agg"}
    with tempfile.TemporaryDirectory() as folder:
        if run.task in ("quickstart", "block") and not args.tiny:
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
    if result is None:
        return ""
    if "error" in result:
        return "failed"
    if "stopped" in result:
        clock = "wall" if measure == "wall" else "cpu"
        return f"more than {number(result[clock])} {UNITS[clock]}"
    notes = [f"ESS {result['ess']:.0f}"] if "ess" in result else []
    notes += [f"{number(result['cpu'])} CPU s"] if measure == "rate" else []
    notes += [result["note"]] if "note" in result else []
    return number(result[measure]) + (f" ({'; '.join(notes)})" if notes else "")


def advantage(ours, other, measure):
    """Say by what factor ours is better. Below 1, the other is ahead."""
    if ours is None or other is None:
        return ""
    if measure not in ours or measure not in other:
        return "unknown"
    ratio = ours[measure] / other[measure] if measure == "rate" else other[measure] / ours[measure]
    return ("more than " if "stopped" in other else "") + number(ratio)


def show(line, results):
    ours, other = results.get(str(line.ours)), results.get(str(line.other))
    cells = [line.work, UNITS[line.measure], cell(ours, line.measure), line.against]
    cells += [cell(other, line.measure), advantage(ours, other, line.measure), line.target]
    print("| " + " | ".join(cells) + " |", flush=True)


def compare(args):
    """Print each line as soon as it is known. Return whether every measurement worked."""
    kept = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}

    def is_due(run):
        if run.who not in args.sides:
            return False
        if run.who == "ours" or str(run) not in kept:
            return True
        # A run that was stopped is worth making again only under a longer limit.
        return "stopped" in kept[str(run)] and not 0 < args.limit <= kept[str(run)]["stopped"]

    def show_finished():
        for line in [x for x in lines if x.ours not in runs and x.other not in runs]:
            show(line, results)
            lines.remove(line)

    results, lines = dict(kept), [ROWS[name] for name in args.rows]
    runs = dict.fromkeys(run for x in lines for run in (x.other, x.ours) if run and is_due(run))
    print("| work | measure | ours | against | theirs | ours is better by | target |")
    print("|---" * 7 + "|", flush=True)
    show_finished()
    # The sweep uses two cores, so it runs alone.
    for jobs, alone in ((args.jobs, False), (1, True)):
        with ThreadPoolExecutor(jobs) as pool:
            pending = {
                pool.submit(measure, r, args): r for r in runs if (r.task == "sweep") == alone
            }
            for done in as_completed(pending):
                run = pending[done]
                del runs[run]
                result = results[str(run)] = done.result()
                if "error" in result:
                    print(f"{run} failed:\n{result['error'][-2000:]}", file=sys.stderr)
                elif args.keep:
                    kept[str(run)] = result
                    args.keep.write_text(json.dumps(kept, indent=1))
                show_finished()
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
        "--keep", type=Path, help="a JSON file of results, of which only ours are made again"
    )
    parser.add_argument(
        "--tiny", action="store_true", help="only check that the rows run, on small tables"
    )
    parser.add_argument(
        "--sides", nargs="+", choices=SIDES, default=SIDES, help="whose calls to time"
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
