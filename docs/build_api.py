"""Write docs/api.md from the docstrings of the public names."""

import argparse
import inspect
import re
import textwrap
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import bayesfa
from bayesfa.results import Diagnosis, Summary

PAGE = Path(__file__).with_name("api.md")
TITLES = {
    "data": "Data",
    "models": "Models",
    "sampling": "Sampling",
    "rotation": "Rotation",
    "results": "Results",
    "comparison": "Comparison",
    "plots": "Figures",
    "classical": "Classical methods",
    "errors": "Errors and warnings",
}
LISTS = {"Parameters", "Attributes", "Returns", "Raises", "Warns", "See Also"}
# Functions return these, so their constructors are of no use to a reader.
RESULTS = (Summary, Diagnosis, bayesfa.classical.Exploration, bayesfa.classical.Solution)


def public_objects():
    """Return each public function and class by the shortest name that reaches it."""
    objects = {name: getattr(bayesfa, name) for name in bayesfa.__all__}
    for prefix, module in list(objects.items()):
        if inspect.ismodule(module):
            del objects[prefix]
            own = [n for n, member in vars(module).items() if inspect.getmodule(member) is module]
            for name in getattr(module, "__all__", own):
                if not name.startswith("_") and name not in bayesfa.__all__:
                    objects[f"{prefix}.{name}"] = getattr(module, name)
    return objects | {"results.Summary": Summary, "results.Diagnosis": Diagnosis}


def signature(name, function):
    """Return a call with its defaults. The types are in the list of parameters."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 96, subsequent_indent="    ")
    return f"```python\n{call}\n```"


def prose(text):
    """Turn reStructuredText's code spans into Markdown's, and escape the text between them."""
    parts = text.replace("``", "`").split("`")
    parts[::2] = [re.sub(r"[*|]|<(?=\S)", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts)


def entries(body):
    """Turn a numpydoc list of definitions into bullets."""
    for entry in re.split(r"\n(?=\S)", body):
        head, _, description = entry.partition("\n")
        name, _, kind = head.partition(" : ")
        kind, description = prose(kind), prose(" ".join(description.split()))
        yield f"- `{name}`" + f" ({kind})" * bool(kind) + f": {description}" * bool(description)


def examples(body):
    for is_code, blocks in groupby(body.split("\n\n"), lambda block: block.startswith(">>>")):
        text = "\n\n".join(blocks)
        yield f"```pycon\n{text}\n```" if is_code else prose(text)


def docstring(member):
    """Yield the paragraphs of a numpydoc docstring as Markdown."""
    introduction, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(member), flags=re.M)
    yield prose(introduction.strip())
    for title, body in zip(sections[::2], map(str.strip, sections[1::2]), strict=True):
        yield f"**{title}**"
        if title in LISTS:
            yield "\n".join(entries(body))
        else:
            yield from examples(body)


def reference(name, member):
    yield f"### {name}"
    is_class = inspect.isclass(member)
    if not (is_class and issubclass(member, (*RESULTS, Exception))):
        yield signature(f"bfa.{name}", member)
    yield from docstring(member)
    if is_class and issubclass(member, RESULTS):
        for method, function in vars(member).items():
            if inspect.isfunction(function) and not method.startswith("_"):
                yield f"#### {name}.{method}"
                yield signature(method, function)
                yield from docstring(function)


def page():
    groups = defaultdict(dict)
    for name, member in public_objects().items():
        groups[TITLES[member.__module__.split(".")[1]]][name] = member
    index, body = ["| topic | names |", "|---|---|"], []
    for title in TITLES.values():
        links = [f"[`{name}`](#{name.lower().replace('.', '')})" for name in groups[title]]
        index.append(f"| {title} | {', '.join(links)} |")
        body.append(f"## {title}")
        for name, member in groups[title].items():
            body.extend(reference(name, member))
    origin = "`python docs/build_api.py` writes this page from the docstrings. `bfa` is `bayesfa`."
    return "\n\n".join(["# API reference", origin, "\n".join(index), *body]) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is out of date")
    if not parser.parse_args().check:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        raise SystemExit("docs/api.md is out of date. Run: python docs/build_api.py")


if __name__ == "__main__":
    main()
