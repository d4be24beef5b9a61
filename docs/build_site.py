"""Builds the site in _docs from the notebooks' stored outputs, the docs and the records. `make site` runs it."""

import inspect
import shutil
import subprocess
import sys
from annotationlib import Format
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from fastcore.nbio import mk_cell, read_nb, write_nb
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor
from nbdev.processors import populate_language

from evoke._modidx import d as index
from evoke.cli import main

DRAFT, SITE = Path("_proc"), Path("_docs")


def stage_notebook(path: Path) -> None:
    "nbdev reads the title and takes out its directives. The definitions stay in view, since they are the lessons."
    notebook = read_nb(path)
    blocks = notebook.cells[0].source.split("\n\n")
    cut = 1 + blocks[1].startswith(">")  # nbdev would drop all of the first cell but the title and the subtitle
    notebook.cells[:1] = [mk_cell("\n\n".join(part), "markdown") for part in (blocks[:cut], blocks[cut:])]
    NBProcessor(nb=notebook, procs=[FrontmatterProc, populate_language], process=True)
    for cell in notebook.cells:
        if "jupyter" in cell.get("metadata", {}):
            cell.source = f"#| code-fold: true\n#| code-summary: Solution\n{cell.source}"
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "text/html" in data:  # for which Quarto would load jQuery from another host
                data["text/markdown"] = f"````{{=html}}\n{''.join(data.pop('text/html'))}\n````"
    notebook.cells = [cell for cell in notebook.cells if cell.source.strip()]
    (DRAFT / path).parent.mkdir(parents=True, exist_ok=True)
    write_nb(notebook, DRAFT / path)


def api_lines() -> Iterator[str]:
    yield "# API\n\nEach module, with the notebook that defines it. [Commands](docs/commands.md#from-python) says"
    yield "which names are stable between releases."
    for name, symbols in index["syms"].items():
        module = import_module(name)
        for lesson in sorted({page.partition(".html")[0] for page, _ in symbols.values()}):
            (notebook,) = (path for path in Path("nbs", lesson).parent.glob(f"[0-9][0-9]_{Path(lesson).name}.ipynb"))
            yield f"\n## {name}\n\nFrom [{notebook.name}]({notebook}).\n"
        for own in (symbol.removeprefix(f"{name}.") for symbol in symbols):
            if own.isidentifier() and not own.startswith("_"):
                thing = getattr(module, own)
                arguments = ""
                if not inspect.isclass(thing):
                    signature = inspect.signature(thing, annotation_format=Format.STRING)
                    arguments = f"({', '.join(signature.parameters)})"
                about = (thing.__doc__ or "").partition("\n")[0]
                yield f"- `{own}{arguments}` {about * (not about.startswith(f'{own}('))}"


def picture_lines() -> Iterator[str]:
    yield "# Pictures\n\nAll that `evoke figures` draws. [The results](docs/results.md) explain them."
    for folder in sorted((DRAFT / "figures").iterdir(), key=lambda folder: folder.name != "pocket"):
        yield f"\n## {folder.name}"
        for path in sorted(folder.glob("*.png")):
            place = path.relative_to(DRAFT)
            yield f"\n![{path.stem.replace('_', ' ')} ([PDF]({place.with_suffix('.pdf')}))]({place})"


def write_explorer(path: Path) -> None:
    "With a link back to the site."
    if main(["explore", "--profile", "pocket", "--out", str(path)]):
        sys.exit(1)
    path.write_text(path.read_text().replace("<h1>", '<p><a href="index.html">Back to evoke</a></p>\n<h1>', 1))


def broken_links() -> Iterator[str]:
    pages = {path.resolve(): BeautifulSoup(path.read_text(), "html.parser") for path in SITE.rglob("*.html")}
    for path, page in pages.items():
        for tag in page.select("a[href], img[src]"):
            link = urlsplit(tag.get("href") or tag["src"])
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            anchor_is_missing = link.fragment and target in pages and not pages[target].find(id=link.fragment)
            if not link.scheme and (not target.is_file() or anchor_is_missing):
                yield f"{path.relative_to(SITE.resolve())}: {link.geturl()}"


if __name__ == "__main__":
    if not shutil.which("quarto"):
        sys.exit("The site needs Quarto on the PATH: see quarto.org, or use environment.yml.")
    for folder in (DRAFT, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree("docs", DRAFT / "docs", ignore=shutil.ignore_patterns("*.py", "*.yml"))
    shutil.copytree("figures", DRAFT / "figures", ignore=shutil.ignore_patterns("smoke", "demo", "replaced"))
    for name in ("docs/_quarto.yml", "CHANGELOG.md", "CONTRIBUTING.md", "CITATION.cff", "LICENSE", "settings.ini"):
        shutil.copy(name, DRAFT)
    shutil.copy("README.md", DRAFT / "index.md")
    for path in Path("nbs").rglob("*.ipynb"):
        if ".ipynb_checkpoints" not in path.parts and not path.name.startswith("_"):
            stage_notebook(path)
    (DRAFT / "api.md").write_text("\n".join(api_lines()))
    (DRAFT / "pictures.md").write_text("\n".join(picture_lines()))
    write_explorer(DRAFT / "explorer.html")
    subprocess.run(["quarto", "render", DRAFT, "--no-execute", "--log-level", "warning"], check=True)
    (DRAFT / "_site").rename(SITE)
    if broken := sorted(set(broken_links())):
        sys.exit("Broken links:\n" + "\n".join(broken))
    print(f"Open {SITE}/index.html")
