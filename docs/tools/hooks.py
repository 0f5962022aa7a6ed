"""
MkDocs hooks that let one set of pages serve both a git host and the site.

Pages link to files as they lie in the repository, and write equations as git hosts read them. The site takes in every
file that a link reaches, and holds its equations as MathML, so it needs neither a script nor a network to show them.
"""

import html
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
_CODE_BLOCK = re.compile(r"(^```.*?^```$)", re.MULTILINE | re.DOTALL)
_MATH_BLOCK = re.compile(r"^```math\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_TEX = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
#: Files that are shown as a listing, by their language.
_LISTINGS = {".py": "python", ".yml": "yaml"}
# The reports are long tables of numbers, which would swamp the search.
_UNSEARCHED = "---\nsearch: {exclude: true}\nhide: [navigation]\n---\n"
#: The path in the repository of each page that comes from outside docs/.
_origins: dict[str, str] = {}


def _on_site(path: str) -> str:
    """Where the site has this file of the repository."""
    if path == "README.md":
        return "index.md"
    if Path(path).suffix in _LISTINGS:
        return f"{path}.md"
    return path.removeprefix("docs/")


def _resolve(page: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def _linked(page: str) -> Iterator[str]:
    for prose in _CODE_BLOCK.split((ROOT / page).read_text(encoding="utf-8"))[::2]:
        yield from (_resolve(page, link) for link in _LINK.findall(prose))


def _content(path: str) -> str | bytes:
    source = ROOT / path
    if language := _LISTINGS.get(source.suffix):
        return f"{_UNSEARCHED}# {path}\n\n```{language}\n{source.read_text(encoding='utf-8')}```\n"
    if source.suffix == ".md":
        return _UNSEARCHED * path.startswith("benchmarks/") + source.read_text(encoding="utf-8")
    return source.read_bytes()


def on_files(files: Files, config: Any) -> Files:
    """Add the README, and whatever links reach outside docs/. A missing file is left for MkDocs to report."""
    pending = ["README.md", *(f"docs/{page.src_uri}" for page in files.documentation_pages())]
    seen = set()
    while pending:
        if (path := pending.pop()) in seen or not (ROOT / path).is_file():
            continue
        seen.add(path)
        if path.endswith(".md"):
            pending += _linked(path)
        if not path.startswith("docs/"):
            _origins[_on_site(path)] = path
            files.append(File.generated(config, _on_site(path), content=_content(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point the links at the site's files, and hand the equations to Arithmatex."""
    uri = page.file.src_uri
    origin = _origins.get(uri, f"docs/{uri}")

    def relink(link: re.Match[str]) -> str:
        return posixpath.relpath(_on_site(_resolve(origin, link[0])), posixpath.dirname(uri) or ".")

    parts = _CODE_BLOCK.split(_MATH_BLOCK.sub(r"$$\n\1$$", markdown))
    parts[::2] = [_LINK.sub(relink, prose) for prose in parts[::2]]
    return "".join(parts)


def on_page_content(content: str, **_: Any) -> str:
    def mathml(tex: re.Match[str]) -> str:
        # A font's prime is already raised, so as a superscript it would stand too high.
        source = html.unescape(tex[2]).strip().replace("'", r"\text{′}")
        return convert(source, display="block" if tex[1] == "div" else "inline")

    return _TEX.sub(mathml, content)
