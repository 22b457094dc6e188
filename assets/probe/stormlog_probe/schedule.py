"""When a census is due. A job whose memory does not grow gets none."""

from __future__ import annotations

import sys
from time import monotonic


def _used_memory(floors: dict[str, tuple[int, float]]) -> dict[str, int]:
    return {name: value for name, (value, _) in floors.items() if name != "holes"}


class _Schedule:
    READING_SECONDS, LEAST_GAP, LONGEST_GAP = 0.9, 2.7, 15.0
    # The growth that asks for a census. It doubles with each census that finds nothing rising.
    LEAST_RISE, MOST_DOUBLINGS = 2 << 20, 6
    # While nothing rises, censuses may take the first number of seconds and this share of the time.
    FIRST_BUDGET, BUDGET_SHARE = 0.4, 0.001
    # Start-up, and an evaluation between steps, may take this long.
    LOADING_SECONDS = EVALUATION_SECONDS = 300.0

    def __init__(self) -> None:
        self.began = self.job_began = self.last_census = self.last_step = monotonic()
        self.next_reading = self.began + self.READING_SECONDS
        self.steps, self.step_time = 0, 0.0
        self.bases: dict[str, int] = {}
        self.highs: dict[str, int] = {}
        self.spent = self.cost = self.growing_for = 0.0
        self.misses = self.steps_at_census = 0
        self.is_suspicious = self.is_at_step = False
        self.modules = len(sys.modules)

    def note_step(self, steps: int) -> bool:
        """Says whether training has just begun, so that all before was start-up."""
        now, is_first = monotonic(), not self.steps
        if steps != self.steps:
            self.step_time = max(now - self.last_step, 0.8 * self.step_time) * (not is_first)
            self.steps, self.last_step = steps, now
        if is_first:
            self.bases, self.misses, self.spent, self.is_suspicious = {}, 0, 0.0, False
        return is_first

    def is_training(self) -> bool:
        patience = max(self.EVALUATION_SECONDS, 10 * self.step_time)
        return self.steps > 0 and monotonic() - self.last_step < patience

    def step_seconds(self) -> float:
        return max(self.step_time, 1e-3) if self.is_training() else 0.0

    def may_be_loading(self) -> bool:
        since = self.last_step if self.steps else self.job_began
        patience = self.LOADING_SECONDS + (self.EVALUATION_SECONDS if self.steps else 0)
        return not self.is_training() and monotonic() - since < patience

    def wants_reading(self, at_step: bool) -> bool:
        now = monotonic()
        is_between_steps = self.steps and now - self.last_step < 2 + 2 * self.step_time
        if now < self.next_reading or is_between_steps and not at_step:
            return False
        self.is_at_step = at_step
        # A process that does not step, and has not grown, is read less and less often.
        is_idle = not (at_step or self.is_suspicious or self.bases != self.highs)
        self.next_reading = now + self.READING_SECONDS * (2 if is_idle else 1)
        return True

    def due(self, floors: dict[str, tuple[int, float]]) -> str | None:
        """`growth` for a census to compare with others, and `size` for one that stands alone."""
        levels = _used_memory(floors)
        modules, self.modules = self.modules, len(sys.modules)
        # Imports look like a steady leak.
        if self.modules > modules + 10 or not self.bases:
            self.bases, self.highs = dict(levels), {**levels, **self.highs}
            return None
        now = monotonic()
        if self.is_training() and not self.is_at_step:
            # An evaluation is no leak, but it may end in a kill that leaves no time for a census.
            highs = self.highs
            is_high = any(it > 1.1 * highs.get(name, 0) + (32 << 20) for name, it in levels.items())
            is_due = is_high and now >= self.last_census + max(1.5, 20 * self.cost)
            return "size" if is_due else None
        self.bases = {name: min(it, self.bases.get(name, it)) for name, it in levels.items()}
        rise = self.LEAST_RISE << self.misses
        # Past the budget, only a rise that cannot be ignored is looked into.
        rise = rise if self.is_affordable(1) else 4 * rise + (8 << 20)
        has_risen = any(it >= self.bases[name] + rise for name, it in levels.items())
        gap = min(max(self.LEAST_GAP, self.growing_for / 8), self.LONGEST_GAP)
        gap = max(
            gap, self.cost * (100 if self.growing_for > 30 else 10 if self.is_affordable(8) else 50)
        )
        has_stepped = self.steps >= max(self.steps_at_census + 2, 3) or not self.is_training()
        is_wanted = self.is_suspicious or has_risen
        return "growth" if is_wanted and has_stepped and now >= self.last_census + gap else None

    def note_growth(self, durations: list[float]) -> None:
        self.growing_for = max(durations, default=0.0)

    def note_census(
        self, floors: dict[str, tuple[int, float]], cost: float, is_rising: bool, is_steady: bool
    ) -> None:
        """`is_rising` is any sign of growth, and `is_steady` a memory that has kept growing."""
        levels = _used_memory(floors)
        self.highs = {name: max(it, self.highs.get(name, 0)) for name, it in levels.items()}
        # What a census found out about a holder is not done again, so its cost does not repeat.
        self.cost = min(cost, 1.5 * self.cost + 0.05)
        self.last_census = monotonic()
        if self.is_at_step or not self.is_training():
            self.spent += 0.0 if self.growing_for else cost
            self.bases, self.steps_at_census = levels, self.steps
            is_worth_it = is_steady or is_rising and self.is_affordable(3)
            self.is_suspicious = bool(self.growing_for) or is_worth_it
            self.misses = 0 if is_rising else min(self.misses + 1, self.MOST_DOUBLINGS)

    def is_affordable(self, times: int) -> bool:
        age = monotonic() - self.began
        return self.spent < times * self.FIRST_BUDGET + self.BUDGET_SHARE * age
