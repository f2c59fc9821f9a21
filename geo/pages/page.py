"""Writing a page that holds all that it shows."""

import os
from pathlib import Path
from typing import Any

import jinja2

from ..errors import DestinationError


def check_page(name: str | os.PathLike[str], overwrite: bool) -> Path:
    page = Path(name)
    if page.suffix.lower() not in (".html", ".htm"):
        raise DestinationError(f"The page's name must end in .html. Received: {page}")
    if page.exists() and not overwrite:
        raise DestinationError(f"{page} exists. Give --overwrite to replace it.")
    if not page.parent.is_dir():
        raise DestinationError(f"The page's folder does not exist. Received: {page}")
    return page


def write_page(page: Path, template: str, **values: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parents[1] / "assets")
    text = jinja2.Environment(loader=loader, autoescape=True).get_template(template).render(values)
    page.write_text(text, encoding="utf-8", errors="replace")
