"""A study with what is to be printed and saved of it."""

import dataclasses
import io
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from jaxmix.locations import Location
from jaxmix.results.display import Displayed, Sections
from jaxmix.storage.markup import to_latex, to_markdown
from jaxmix.studies.chunks import write
from jaxmix.studies.results import Study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MARKUPS = {"tex": to_latex, "md": to_markdown}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Report(Displayed):
    study: Study
    sections: Sections
    tables: Mapping[str, "pd.DataFrame"]
    plot: Callable[[], "Figure"]

    @classmethod
    def of(cls, study: Study) -> "Report":
        return cls(study, [], study._summary(), study.plot)

    def save(self, folder: Location, endings: Collection[str] = ()) -> list[Location]:
        """Write each table, and the counts of statuses, as NAME.csv and with any other ending."""
        from jaxmix.storage.sheets import write_text

        files = {}
        for name, table in {**self.tables, "statuses": self.study.statuses()}.items():
            write_text(table, content := io.BytesIO())
            files[folder / f"{name}.csv"] = content.getvalue()
            for ending in endings:
                files[folder / f"{name}.{ending}"] = f"{_MARKUPS[ending](table)}\n".encode()
        for path, text in files.items():
            write(path, text)
        return list(files)

    def save_plot(self, path: Location) -> None:
        picture = io.BytesIO()
        self.plot().savefig(picture, format=path.suffix[1:], dpi=120)
        write(path, picture.getvalue())

    def _sections(self) -> Sections:
        if not self.sections:
            return self.study._sections()
        return self.sections + self.study._remarks()
