"""A MkDocs hook that adds a page for each file outside `docs/` that the manual links to."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parent.parent
_OUTER_LINK = re.compile(r"\]\(\.\./([^)#]+)")


def _page_of(path: str) -> str:
    return path if path.endswith(".md") else f"{path.replace('/', '-')}.md"


def _text_of(path: str) -> str:
    text = (ROOT / path).read_text()
    if path.endswith(".md"):
        return re.sub(r"(?<!\[)\]\((?!https?:|#)", "](../", text).replace("](../docs/", "](")
    return f"# {path}\n\n````{Path(path).suffix[1:]}\n{text}````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pending = list(files.documentation_pages())
    for page in pending:
        for path in _OUTER_LINK.findall(page.content_string):
            if not files.get_file_from_path(_page_of(path)):
                options = {"content": _text_of(path), "inclusion": InclusionLevel.NOT_IN_NAV}
                pending.append(File.generated(config, _page_of(path), **options))
                files.append(pending[-1])
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return _OUTER_LINK.sub(lambda link: f"]({_page_of(link[1])}", markdown)
