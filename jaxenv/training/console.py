"""What a run shows on stderr."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from jaxenv.training.log import Row

_HEADLINE = {"return": "8.1f", "length": "6.0f", "success_rate": "4.0%"}
_TROUBLES = {"train/skipped_updates": "updates skipped", "train/diverged": "episodes diverged"}


class Display:
    def __init__(self, bar: bars.Progress, step: int, last_step: int) -> None:
        self._bar = bar
        self._job = bar.add_task("compiling", completed=step, total=last_step)
        self._troubles: Counter[str] = Counter()

    def say(self, doing: str, step: int) -> None:
        self._bar.update(self._job, description=doing, completed=step)

    def tell(self, sentence: str) -> None:
        self._bar.console.print(sentence, soft_wrap=True)

    def add(self, row: Row, is_shown: bool) -> None:
        """Troubles in rows that are not shown add up, and appear with the next one that is."""
        self._troubles.update({words: int(row[name]) for name, words in _TROUBLES.items()})
        if is_shown:
            self._show(row)
            self._troubles.clear()

    def _show(self, row: Row) -> None:
        """The evaluation's results, or else the training's; under them, the terms and losses."""
        kind = "eval" if "eval/return" in row else "train"
        parts = [f"step {row['step']:>11,}", f"{kind:<5}"]
        for name, form in _HEADLINE.items():
            if f"{kind}/{name}" in row:
                parts.append(f"{name} {row[f'{kind}/{name}']:{form}}")
        parts.append(f"{row['train/steps_per_second']:>9,.0f} steps/s")
        parts += [f"{count} {words}" for words, count in self._troubles.items() if count]
        details = [
            f"{name.removeprefix(f'{kind}/term/').removeprefix('train/')}={value:.4g}"
            for name, value in row.items()
            if name.startswith(f"{kind}/term/") or name.endswith(("_loss", "/masked_share"))
        ]
        self._bar.console.print("   ".join(parts))
        self._bar.console.print(" ".join(details), style="dim")


@contextlib.contextmanager
def display(is_shown: bool, step: int, last_step: int) -> Iterator[Display]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.completed:,} steps"),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    console = Console(stderr=True, quiet=not is_shown, highlight=False, markup=False, emoji=False)
    with bars.Progress(*columns, console=console, disable=not is_shown) as bar:
        yield Display(bar, step, last_step)
