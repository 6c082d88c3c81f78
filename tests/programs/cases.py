"""The cases in cases.toml, and the traces that each one yields."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
DATA = HERE.parent / "data" / "pairs"


@dataclass
class Case:
    name: str
    program: str
    finds: list = field(default_factory=list)
    bare: bool = False
    flags: list = field(default_factory=list)

    @property
    def versions(self):
        if not self.finds:
            return ["clean"]
        return ["slow", "fixed", "bare"] if self.bare else ["slow", "fixed"]

    def trace(self, version):
        return DATA / f"{self.name}.{version}.sqlite.xz"


def load_cases():
    return [Case(name, **entry) for name, entry in tomllib.loads((HERE / "cases.toml").read_text()).items()]
