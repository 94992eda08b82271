"""Markdown tables of figures and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


def number(value: float) -> str:
    return f"{value:.2e}" if 0 < abs(value) < 0.01 else f"{value:.4g}"


@dataclass(frozen=True)
class Row:
    """Our figure, what it is held against, and the target for their ratio if there is one."""

    measure: str
    ours: float
    against: str
    other: float
    target: tuple[Literal["≥", "≤"], float] | None = None
    # The ratio in each round, if it is noisy.
    ratios: Sequence[float] = ()

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        sign, bound = self.target
        ratio = self.ours / self.other
        return ratio >= bound if sign == "≥" else ratio <= bound

    def __str__(self) -> str:
        cells = [self.measure, number(self.ours), self.against, number(self.other)]
        spread = f" ({min(self.ratios):.2g} to {max(self.ratios):.2g})" if self.ratios else ""
        cells.append(f"{self.ours / self.other:.3g}{spread}")
        if self.target:
            cells += [f"{self.target[0]} {self.target[1]:g}", "met" if self.met else "**missed**"]
        else:
            cells += ["", ""]
        return f"| {' | '.join(cells)} |"


def print_table(title: str, rows: list[Row]) -> list[Row]:
    print(f"\n## {title}\n")
    print("| measure | brainfloat | against | figure | ratio | target | result |")
    print("|---|--:|---|--:|--:|---|---|")
    print(*rows, sep="\n", flush=True)
    return rows
