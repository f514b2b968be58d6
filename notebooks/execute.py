"""Run the notebooks, each in a fresh kernel, and fail if any has an error."""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, timeout=900, record_timing=False, coalesce_streams=True)
    client.execute(cwd=HERE)
    return notebook


def take_messages(notebook):
    """Remove and return what went to stderr, which speaks of the machine and not of the data."""
    lines = []
    for cell in notebook.cells:
        for output in [o for o in cell.get("outputs", []) if o.get("name") == "stderr"]:
            lines += output.text.splitlines()
            cell.outputs.remove(output)
    return [line for line in lines if line and not line.startswith("bayesfa is compiling")]


def run(path, save):
    began = time.perf_counter()
    # A notebook lists in its metadata the tables that may not be bundled.
    needs = nbformat.read(path, as_version=4).metadata.get("needs", ())
    folder = Path(os.environ.get("BAYESFA_DATA", HERE))
    if absent := [name for name in needs if not (folder / name).exists()]:
        print(f"{path.name}: skipped, as --data has no {', '.join(absent)}", flush=True)
        return
    notebook = execute(path)
    messages = take_messages(notebook)
    print(f"{path.name}: {time.perf_counter() - began:.0f} s", *messages, sep="\n", flush=True)
    if save:
        if messages:
            raise SystemExit(f"{path.name} was not saved: mend the warnings above first.")
        nbformat.write(notebook, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all")
    parser.add_argument("--save", action="store_true", help="write the outputs back")
    parser.add_argument("--jobs", type=int, default=2, help="notebooks to run at a time")
    parser.add_argument("--data", type=Path, help="a folder with the tables that are not bundled")
    arguments = parser.parse_args()
    if arguments.data:
        os.environ["BAYESFA_DATA"] = str(arguments.data.resolve())
    paths = arguments.notebooks or sorted(HERE.glob("*.ipynb"))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = [pool.submit(run, path, arguments.save) for path in paths]
    for finished in runs:
        finished.result()


if __name__ == "__main__":
    main()
