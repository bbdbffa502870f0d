"""Tables and targets: printed as they come, as Markdown, and kept for the JSON file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Cell = float | str | None


def _show(cell: Cell, digits: int | None) -> str:
    if cell is None or isinstance(cell, str):
        return cell or "-"
    if digits is None or isinstance(cell, int):
        digits = (
            0
            if isinstance(cell, int) or cell >= 100 or cell == 0
            else 1
            if cell >= 10
            else 2
        )
    return f"{cell:,.{digits}f}"


@dataclass
class Table:
    title: str
    columns: Sequence[str]  # the first is that of the rows' names
    digits: int | None = None
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)

    def print_line(self, cells: Sequence[str]) -> None:
        widths = [max(len(column), 8) for column in self.columns[1:]]
        padded = [cells[0].ljust(40), *map(str.rjust, cells[1:], widths)]
        print(f"| {' | '.join(padded)} |", flush=True)

    def add(self, name: str, cells: Mapping[str, Cell]) -> None:
        self.rows[name] = dict(cells)
        self.print_line(
            [name, *(_show(cells.get(one), self.digits) for one in self.columns[1:])]
        )


@dataclass(frozen=True)
class Target:
    name: str
    measured: float
    goal: str
    is_met: bool


@dataclass
class Report:
    tables: dict[str, Table] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def table(
        self, key: str, title: str, columns: Sequence[str], digits: int | None = None
    ) -> Table:
        table = self.tables[key] = Table(title, columns, digits)
        print(f"\n{title}\n")
        table.print_line(columns)
        table.print_line(["---", *("--:" for _ in columns[1:])])
        return table

    def at_least(self, name: str, measured: float, goal: float) -> None:
        self.targets.append(Target(name, measured, f">= {goal:g}", measured >= goal))

    def at_most(self, name: str, measured: float, goal: float) -> None:
        self.targets.append(Target(name, measured, f"<= {goal:g}", measured <= goal))

    def fail(self, name: str, error: Exception) -> None:
        self.failures.append(f"{name}: {error}")
        print(f"FAILED {self.failures[-1]}", flush=True)

    def print_targets(self) -> None:
        print("\nTargets\n")
        for target in self.targets:
            verdict = "MET" if target.is_met else "MISSED"
            print(f"{verdict:7}{target.measured:8.2f}  {target.goal:8} {target.name}")
        for failure in self.failures:
            print(f"FAILED {failure}")
