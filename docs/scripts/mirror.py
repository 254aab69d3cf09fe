"""An MkDocs hook that lays the site out as the repository is, so that a link works in both.

The site holds the README, the pages under docs/, and whatever those link to.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
LINK = re.compile(r'(?:\]\(|src=")([\w./-]+)[#)"]')
LANGUAGES = {".py": "python", ".csv": "text", ".flags": "text", ".json": "json"}


class Listing(File):
    """A source file or a folder, as a page. A browser would otherwise download or miss it."""

    def is_documentation_page(self) -> bool:
        return True


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files([file for file in files if file.src_dir != config.docs_dir])
    pages = [f"docs/{file.src_uri}" for file in files.documentation_pages()]
    # The reference is no part of `nav`: its own hook adds it, with the generated pages.
    listed = {"docs/reference.md", *_leaves(config.nav)}
    if unlisted := [page for page in pages if page not in listed]:
        config.nav.append({"More": unlisted})

    waiting = ["README.md", *pages]
    while waiting:
        name = waiting.pop()
        # MkDocs itself reports a link that leads nowhere, or out of the repository.
        if name in site.src_uris or name.startswith("..") or not (ROOT / name).exists():
            continue
        site.append(file := _file(name, config))
        if file.is_documentation_page():
            folder, links = posixpath.dirname(name), LINK.findall(file.content_string)
            waiting += [posixpath.normpath(posixpath.join(folder, link)) for link in links]
    return site


def _leaves(nav: str | list | dict) -> list[str]:
    if isinstance(nav, str):
        return [nav]
    entries = nav.values() if isinstance(nav, dict) else nav
    return [leaf for entry in entries for leaf in _leaves(entry)]


def _file(name: str, config: MkDocsConfig) -> File:
    path = ROOT / name
    if path.is_dir():
        body = "\n".join(
            f"- [`{child.name}`]({path.name}/{child.name})"
            if child.suffix in LANGUAGES
            else f"- `{child.name}`"
            for child in sorted(path.iterdir())
            if not child.name.startswith((".", "__"))
        )
    elif path.suffix in LANGUAGES:
        body = f"````{LANGUAGES[path.suffix]}\n{path.read_text(encoding='utf-8')}\n````"
    else:
        return File(name, str(ROOT), config.site_dir, config.use_directory_urls)
    return Listing.generated(config, name, content=f"# `{name}`\n\n{body}\n")
