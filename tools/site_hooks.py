"""MkDocs hooks. They add the README, the notebooks and the API reference, and render mathematics.

The mathematics becomes MathML when the site is built, so the site needs no script or network.
"""

import html
import re
from pathlib import Path
from types import ModuleType

import nbformat
from latex2mathml.converter import convert
from mkdocs.structure.files import File

import stablecvx

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"index.md": "README.md"} | {x: x for x in ("CONTRIBUTING.md", "CHANGELOG.md")}
MATH = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def pages_of(pattern: str) -> dict[str, Path]:
    files = sorted(ROOT.glob(pattern))
    return {file.relative_to(ROOT).with_suffix(".md").as_posix(): file for file in files}


def reference() -> dict[str, str]:
    """A page for each public module. A name that is in two of them is described once."""
    public = (getattr(stablecvx, name) for name in stablecvx.__all__)
    pages, seen = {}, set()
    for module in (stablecvx, *(each for each in public if isinstance(each, ModuleType))):
        names = [x for x in module.__all__ if callable(getattr(module, x)) and x not in seen]
        seen.update(names)
        entries = (f"::: {module.__name__}.{name}" for name in names)
        pages[f"reference/{module.__name__}.md"] = "\n\n".join([f"# {module.__name__}", *entries])
    return pages


def notebook(path: Path) -> str:
    """Its cells as Markdown, with the outputs that were saved."""
    parts = []
    for cell in nbformat.read(path, 4).cells:
        is_code = cell.cell_type == "code"
        parts.append(f"```python\n{cell.source}\n```" if is_code else cell.source)
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if "image/png" in data:
                source = f"data:image/png;base64,{data['image/png'].strip()}"
                parts.append(f'<img alt="The figure that this code draws" src="{source}">')
            elif "text/html" in data:
                parts.append(re.search(r"<table.*</table>", data["text/html"], re.DOTALL)[0])
            else:
                parts.append(f"```text\n{output.get('text') or data['text/plain']}\n```")
    return "\n\n".join(parts).replace('<table border="1" class="dataframe">', "<table>")


COURSE, SOLUTIONS = pages_of("notebooks/*.ipynb"), pages_of("notebooks/solutions/*.ipynb")


def on_config(config):
    sections = {title: pages for entry in config.nav for title, pages in entry.items()}
    for title, pages in {
        "Course": COURSE,
        "Solutions": SOLUTIONS,
        "Reference": reference(),
    }.items():
        sections[title] += pages


def on_files(files, config):
    pages = {name: notebook(path) for name, path in (COURSE | SOLUTIONS).items()} | reference()
    for name, source in ROOT_PAGES.items():
        pages[name] = (ROOT / source).read_text("utf-8").replace("](docs/", "](")
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, **_):
    """Links are written for the repository, where the notebooks lie outside ``docs``."""
    markdown = re.sub(r"\]\(\.\./(?=notebooks/|CONTRIBUTING)", "](", markdown)
    return markdown.replace(".ipynb)", ".md)")


def on_page_content(content, **_):
    def rendered(found):
        display = "block" if found[1] == "div" else "inline"
        return convert(html.unescape(found[2]), display=display)

    return MATH.sub(rendered, content).replace("::</p>", ":</p>")
