"""Figures, the targets that they are held against, and their two printed forms."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Timing:
    name: str
    samples_ms: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples_ms)

    def percentile(self, percent: int) -> float:
        """By nearest rank, so it is always one of the samples."""
        return sorted(self.samples_ms)[math.ceil(len(self.samples_ms) * percent / 100) - 1]

    def summary(self) -> dict[str, float]:
        return {"median_ms": self.median, "p90_ms": self.percentile(90), "p99_ms": self.percentile(99)}


@dataclass(frozen=True)
class Target:
    name: str
    unit: str
    value: float
    at_most: float | None
    at_least: float | None

    @property
    def met(self) -> bool:
        return (
            (self.at_least or -math.inf) <= self.value <= (math.inf if self.at_most is None else self.at_most)
        )

    @property
    def limit(self) -> str:
        bound = f"at least {self.at_least:g}" if self.at_most is None else f"{self.at_most:g}"
        return f"{bound} {self.unit}"


def number(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def table(heading: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    lines = [heading, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


@dataclass
class Report:
    setup: dict[str, str]
    targets: list[Target] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    readings: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # by table, row and column
    notes: list[str] = field(default_factory=list)

    def target(
        self,
        name: str,
        unit: str,
        value: float,
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        self.targets.append(Target(name, unit, value, at_most, at_least))

    def timing(self, name: str, samples_ms: list[float]) -> float:
        """Gives the median."""
        self.timings.append(Timing(name, samples_ms))
        return self.timings[-1].median

    def reading(self, title: str, row: str, columns: dict[str, float]) -> None:
        """For what is measured once. Rows with the same title make a table."""
        self.readings.setdefault(title, {})[row] = columns

    def keep_only_sizes(self, why: str) -> None:
        self.timings.clear()
        self.targets = [target for target in self.targets if target.unit == "MiB"]
        for title, rows in list(self.readings.items()):
            for row, columns in rows.items():
                rows[row] = {name: value for name, value in columns.items() if name.endswith(", MiB")}
            if not all(rows.values()):
                del self.readings[title]
        self.notes.append(why)

    def as_json(self) -> str:
        targets = [asdict(target) | {"met": target.met} for target in self.targets]
        timings = [asdict(timing) | timing.summary() for timing in self.timings]
        return json.dumps(asdict(self) | {"targets": targets, "timings": timings}, indent=2)

    def as_markdown(self) -> str:
        targets = [
            [t.name, f"{number(t.value)} {t.unit}", t.limit, "met" if t.met else "missed"]
            for t in self.targets
        ]
        timings = [[t.name, *map(number, t.summary().values()), str(len(t.samples_ms))] for t in self.timings]
        parts = [
            "\n".join(f"- {name}: {text}" for name, text in self.setup.items()),
            table(["Target", "Measured", "Limit", "Result"], targets),
        ]
        if timings:
            parts.append(table(["Time, ms", "Median", "p90", "p99", "Samples"], timings))
        for title, rows in self.readings.items():
            cells = [[name, *map(number, row.values())] for name, row in rows.items()]
            parts.append(table([title, *next(iter(rows.values()))], cells))
        return "\n\n".join(parts + self.notes)
