"""An MkDocs hook that makes the reference: a page for each package, command and preset."""

import collections
import html
import importlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from types import ModuleType

from docstrings import PACKAGE_HEADING, is_preset, public_packages
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from tfa_ext._system._setting import TOPICS, settings_of
from tfa_ext.training import _config, presets

INDEX = "docs/reference.md"
COMMANDS = {
    "tfa-train": "train",
    "tfa-eval": "evaluate",
    "tfa-sweep": "sweep",
    "tfa-report": "report",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    sections = {
        "Commands": [(name, _command(name, module)) for name, module in COMMANDS.items()],
        "Settings of each agent": list(_presets()),
        "Python": [(name, _package(name, module)) for name, module in public_packages().items()],
    }
    nav: list = [INDEX]
    for heading, pages in sections.items():
        nav.append({heading: (entries := [])})
        for title, text in pages:
            files.append(File.generated(config, f"docs/reference/{title}.md", content=text))
            entries.append({title: f"docs/reference/{title}.md"})
    config.nav.insert(2, {"Reference": nav})
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links each name of the index to its entry. A name that has none fails the build."""
    if page.file.src_uri != INDEX:
        return markdown
    lines, package = [], None
    for line in markdown.splitlines():
        if heading := PACKAGE_HEADING.match(line):
            package = heading[1]
        elif package and line.startswith("| `"):
            names, _, rest = line[1:].partition("|")
            names = re.sub(r"`(\w+)[^`]*`", rf"[\g<0>][tfa_ext.{package}.\1]", names)
            line = f"|{names}|{rest}"
        lines.append(line)
    return "\n".join(lines)


def _package(package: str, module: ModuleType) -> str:
    entries = [
        _entry(f"{package}.{name}", **({"members": False} if inspect.ismodule(value) else {}))
        for name in module.__all__
        if not is_preset(value := getattr(module, name))
    ]
    return "\n\n".join([f"# `tfa_ext.{package}`", inspect.getdoc(module) or "", *entries])


def _command(name: str, module_name: str) -> str:
    module = importlib.import_module(f"tfa_ext.cli.{module_name}")
    flags = [module._FLAGS[flag] for flag in module._FLAGS]
    parts = [f"# `{name}`", _escaped(inspect.getdoc(module) or "")]
    if name in ("tfa-train", "tfa-sweep"):
        default = _config.DEFAULT_AGENT
        parts.append(f"Each agent adds flags of its own, as [`{default}`]({default}.md) does.")
    return "\n\n".join([*parts, _table((flag.name, flag.default, flag.help) for flag in flags)])


def _presets() -> Iterator[tuple[str, str]]:
    agents = {kind: agent for agent, kind in _config.BUILT_IN.items()}
    bases = [getattr(presets, name) for name in presets.__all__]
    for kind in dict.fromkeys([*agents, *filter(is_preset, bases)]):
        rules = settings_of(kind)
        values = {name: rule.default for name, rule in rules.items()}
        if kind in agents:
            values = _config.choose(kind, None, {}).as_json()
        topics = collections.defaultdict(list, {topic: [] for topic in TOPICS})
        for name, rule in rules.items():
            about = rule.about() + (f"; needs {rule.needs[0]}" if rule.needs else "")
            about += "; may change when a run resumes" if rule.may_change else ""
            topics[rule.topic or "This preset's own"].append((name, values[name], about))
        title = agents.get(kind, kind.__name__)
        # A field would be listed as `setting(...)`, so only a base's methods and constants are.
        members = [] if kind in agents else [n for n in vars(kind) if n not in rules]
        entry = _entry(
            f"training.presets.{kind.__name__}",
            members=[name for name in members if not name.startswith("_")],
            inherited_members=False,
            merge_init_into_class=False,
        )
        about = "Each setting is a flag of `tfa-train` and `tfa-sweep`, and a keyword of `Run`."
        tables = [f"## {topic}\n\n{_table(rows)}" for topic, rows in topics.items() if rows]
        yield title, "\n\n".join([f"# `{title}`", about, entry, *tables])


def _entry(name: str, **options: object) -> str:
    return f"::: tfa_ext.{name}\n    options: {json.dumps(options)}"


def _table(rows: Iterable[tuple[str, object, str]]) -> str:
    lines = [
        f'| <span style="white-space: nowrap">`--{name}`</span> | {_escaped(_shown(default))} '
        f"| {_escaped(about)} |"
        for name, default, about in rows
    ]
    return "\n".join(["| flag | default | meaning |", "|---|---|---|", *lines])


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def _escaped(text: str) -> str:
    return re.sub(r"[\\*_|\[\]]", r"\\\g<0>", html.escape(text, quote=False))
