"""One self-contained HTML page. Its tables and figures are also written as files of their own."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from gr_framework.files import write_atomically
from gr_framework.reports.figures import Drawing, render
from gr_framework.reports.tables import Table


@dataclass(frozen=True)
class Picture:
    content: bytes
    alt: str
    kind: str = "png"

    @property
    def uri(self) -> str:
        return f"data:image/{self.kind};base64,{base64.b64encode(self.content).decode()}"


@dataclass
class Section:
    folder: Path
    title: str
    note: str = ""
    folded: bool = False
    tables: list[Table] = field(default_factory=list)
    figures: list[Picture] = field(default_factory=list)

    def table(self, name: str, table: Table) -> None:
        self.tables.append(table)
        write_atomically(self.folder / "tables" / f"{name}.csv", table.to_csv())
        write_atomically(self.folder / "tables" / f"{name}.tex", table.to_latex())

    def figure(self, name: str, caption: str, drawing: Drawing) -> None:
        files = render(drawing)
        self.figures.append(Picture(files["svg"], caption, "svg+xml"))
        for suffix, content in files.items():
            write_atomically(self.folder / "figures" / f"{name}.{suffix}", content)


def write_page(folder: Path, **content: Any) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.tests["picture"] = lambda cell: isinstance(cell, Picture)
    write_atomically(folder / "report.html", environment.get_template("page.html.jinja").render(content))
