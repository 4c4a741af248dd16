"""One self-contained HTML page. Its tables and figures are also written as files of their own."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from gr_framework.files import write_atomically
from gr_framework.reports.figures import Drawing, render
from gr_framework.reports.tables import Table


@dataclass(frozen=True)
class Picture:
    content: bytes
    alt: str
    kind: str = "png"
    wide: bool = False

    @property
    def uri(self) -> str:
        return f"data:image/{self.kind};base64,{base64.b64encode(self.content).decode()}"


class Link(NamedTuple):
    text: str
    path: Path  # from the page's folder

    @property
    def uri(self) -> str:
        return quote(self.path.as_posix())


@dataclass
class Section:
    folder: Path
    title: str
    basis: str  # the scenario, split and averaging, which every figure and table carries
    note: str = ""
    prefix: str = ""  # of its files' names
    folded: bool = False
    tables: list[tuple[str, Table]] = field(default_factory=list)
    figures: list[Picture] = field(default_factory=list)

    def table(self, name: str, caption: str, table: Table) -> None:
        self.tables.append((caption, table))
        write_atomically(self.folder / "tables" / f"{self.prefix}{name}.csv", table.to_csv())
        write_atomically(self.folder / "tables" / f"{self.prefix}{name}.tex", f"% {self.basis}\n{table.to_latex()}")

    def figure(self, name: str, caption: str, drawing: Drawing) -> None:
        files = render(drawing, self.basis)
        if key := [(text, full) for full, text in drawing.shown.items() if text != full]:
            caption += f" Key: {'; '.join(f'{text} is {full}' for text, full in key)}."
            files["key.csv"] = Table(["shown", "name"], key).to_csv().encode(errors="backslashreplace")
        self.figures.append(Picture(files["svg"], caption, "svg+xml", wide=drawing.size[0] > 6))
        for suffix, content in files.items():
            write_atomically(self.folder / "figures" / f"{self.prefix}{name}.{suffix}", content)


def write_page(folder: Path, **content: Any) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.tests["picture"] = lambda cell: isinstance(cell, Picture)
    environment.tests["link"] = lambda cell: isinstance(cell, Link)
    write_atomically(folder / "report.html", environment.get_template("page.html.jinja").render(content))
