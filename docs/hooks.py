"""MkDocs hooks that fill in the reference, follow links out of docs/, and typeset formulas."""

import html
import inspect
import os
import re
from collections import defaultdict
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File, InclusionLevel

import bayesfa

DOCS = Path(__file__).resolve().parent
# Files of the repository that a page links to are copied into this folder of the site.
OUTSIDE = "repository"
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
# The reference's sections, by subpackage. One that is not here gets a section of its own name.
SECTIONS = {
    "data": "Data",
    "models": "Models",
    "sampling": "Sampling",
    "rotation": "Rotation",
    **dict.fromkeys(["report", "diagnostics", "goodness", "reliability"], "Results"),
    "scores": "Scores",
    "comparison": "Comparison",
    "workflow": "Workflow",
    "plots": "Figures",
    "classical": "Classical methods",
    "core": "Errors and warnings",
}


def public_objects():
    """Return each public function and class by the shortest name that reaches it."""
    objects = {name: getattr(bayesfa, name) for name in bayesfa.__all__}
    objects |= {f"data.{name}": getattr(bayesfa.data, name) for name in ("prepare", "prepare_new")}
    for prefix, module in list(objects.items()):
        if inspect.ismodule(module):
            del objects[prefix]
            own = [n for n, member in vars(module).items() if inspect.getmodule(member) is module]
            for name in getattr(module, "__all__", own):
                if not name.startswith("_") and name not in bayesfa.__all__:
                    objects[f"{prefix}.{name}"] = getattr(module, name)
    return objects


def reference():
    """Return one mkdocstrings directive for each public name, under its section's heading."""
    sections = defaultdict(list, {title: [] for title in SECTIONS.values()})
    for name, member in public_objects().items():
        room = member.__module__.split(".")[1]
        sections[SECTIONS.get(room, room.capitalize())].append(
            f"::: {member.__module__}.{member.__qualname__}\n"
            f"    options: {{heading: {name}, toc_label: {name}}}\n"
        )
    return "\n".join(f"## {title}\n\n" + "\n".join(body) for title, body in sections.items())


def linked(source, link):
    target = (source.parent / link).resolve()
    return target / "README.md" if target.is_dir() else target


def place_in_site(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    return OUTSIDE / path.relative_to(DOCS.parent)


def on_files(files, config):
    """Add the files outside docs/ that a page links to, and those that they link to."""
    pages = [Path(page.abs_src_path) for page in files.documentation_pages()]
    for source in pages:
        for link in LINK.findall(source.read_text(encoding="utf-8")):
            target = linked(source, link)
            if target.is_file() and (uri := place_in_site(target).as_posix()) not in files.src_uris:
                unlisted = InclusionLevel.NOT_IN_NAV
                files.append(File.generated(config, uri, abs_src_path=target, inclusion=unlisted))
                pages += [target] * (target.suffix == ".md")
    return files


def on_page_markdown(markdown, page, config, files):
    """Point the links at the site's files. A broken one is left for MkDocs to report."""
    source = Path(page.file.abs_src_path)

    def relink(match):
        if not (target := linked(source, match[0])).is_file():
            return match[0]
        return Path(os.path.relpath(place_in_site(target), place_in_site(source).parent)).as_posix()

    return re.sub("<!-- reference -->", lambda _: reference(), LINK.sub(relink, markdown))


def on_page_content(content, page, config, files):
    """Turn TeX into MathML, so that the site needs no script from elsewhere."""
    display = {"span": "inline", "div": "block"}
    return FORMULA.sub(lambda m: convert(html.unescape(m[2]), display=display[m[1]]), content)
