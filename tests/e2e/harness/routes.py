"""Every route of both dialects, read from the server's own tables, so that a new one needs no entry here."""

import re
from dataclasses import dataclass

from .contract import ROOT

ROLES = ["read-only", "member", "admin", "operator"]

ROW = re.compile(r'{\s*"([A-Z]+)",\s*"(/[^"]*)",([^{}]*)}')
TABLE = re.compile(r"const (Route|E2bRoute|EnvdRoute) (\w+)\[\] = {(.*?)};", re.DOTALL)
DIALECTS = {"Route": "native", "E2bRoute": "e2b", "EnvdRoute": "envd"}


@dataclass(frozen=True)
class Route:
    dialect: str
    method: str
    pattern: str
    role: str | None  # the weakest that may use it; None if it takes no API key

    def __str__(self):
        return f"{self.dialect} {self.method} {self.pattern}"

    @property
    def parameters(self):
        return re.findall(r"{(\w+)}", self.pattern)

    @property
    def weaker_roles(self):
        return ROLES[: ROLES.index(self.role)]


def read_routes():
    for source in sorted((ROOT / "src/api").rglob("*.c")):
        for kind, name, table in TABLE.findall(source.read_text()):
            rows = ROW.findall(table)
            assert len(rows) == len(re.findall(r"{(?!\w+}| 0 })", table)), f"cannot read all of {name}"
            prefix = "/v1" if kind == "Route" and name != "service_routes" else ""
            for method, pattern, rest in rows:
                named = [role for role in ROLES if f"ROLE_{role.upper().replace('-', '_')}" in rest]
                yield Route(DIALECTS[kind], method, prefix + pattern, named[0] if named else None)


ROUTES = list(read_routes())
