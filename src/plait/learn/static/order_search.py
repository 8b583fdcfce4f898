"""Structure by search over orders: each variable chooses its parents among those before it."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from plait import progress
from plait.learn.static.scores import TIE, Choice, ParentSets, Variables


def first_order(families: Sequence[ParentSets]) -> list[int]:
    """Variables that say most about the others come first, as far as required links let them."""
    dependence = [family.dependence() for family in families]
    order: dict[int, None] = {}
    waiting = np.argsort(dependence, kind="stable").tolist()
    while waiting:
        if parents := [p for p in families[waiting[-1]].required if p not in order]:
            waiting += parents
        else:
            order[waiting.pop()] = None
    return list(order)


class OrderSearch:
    """Hill climbing by two moves: relocating one variable, and reversing one link."""

    def __init__(self, families: Sequence[ParentSets], order: list[int]) -> None:
        self.families = families
        self._adopt(order)
        self.choices = [
            family.choose(self._before[self._rank[v]]) for v, family in enumerate(families)
        ]
        # For each variable, those whose choice it can change, and those that it cannot pass.
        self._readers, self._bound = [0] * len(families), [0] * len(families)
        for variable, choice in enumerate(self.choices):
            self._toggle(variable, choice.sensitive)
            for parent in families[variable].required:
                self._bound[variable] |= 1 << parent
                self._bound[parent] |= 1 << variable

    def _toggle(self, reader: int, variables: Variables) -> None:
        while variables:
            last = variables.bit_length() - 1
            self._readers[last] ^= 1 << reader
            variables ^= 1 << last

    def run(self) -> list[float]:
        """Climb to a local maximum. Returns the score after each sweep."""
        history, moved = [], True
        while moved:
            moved = self._sweep(self._relocate) or self._sweep(self._reverse_links)
            history.append(sum(choice.score for choice in self.choices))
        return history

    def _sweep(self, move: Callable[[int], bool]) -> bool:
        moved = False
        for done, variable in enumerate(list(self.order)):
            progress.report("searching", done, len(self.order))
            moved |= move(variable)
        return moved

    def _adopt(self, order: list[int]) -> None:
        self.order = order
        self._rank = {variable: rank for rank, variable in enumerate(order)}
        self._before = list(accumulate((1 << variable for variable in order), initial=0))

    def _relocate(self, variable: int) -> bool:
        """Move a variable to its best place, trying each by passing one neighbour at a time."""
        families, choices, before, order = self.families, self.choices, self._before, self.order
        family, home, bit = families[variable], self._rank[variable], 1 << variable
        best_gain, best_place, bound = 0.0, home, self._bound[variable]
        for step, end in (1, len(order)), (-1, -1):
            gain, choice = 0.0, choices[variable]
            near = bound | self._readers[variable] | choice.sensitive
            for place in range(home + step, end, step):
                if not near >> (other := order[place]) & 1:
                    continue
                if bound >> other & 1:
                    break
                if choices[other].sensitive & bit:
                    gain += families[other].choose(before[place] ^ bit).score - choices[other].score
                if choice.sensitive >> other & 1:
                    gain -= choice.score
                    choice = family.choose(before[place + (step > 0)] & ~bit)
                    gain += choice.score
                    near |= choice.sensitive
                if gain > best_gain + TIE:
                    best_gain, best_place = gain, place
        if best_place == home:
            return False
        moved = order.copy()
        moved.insert(best_place, moved.pop(home))
        return self._try(moved, *sorted((home, best_place)))

    def _reverse_links(self, child: int) -> bool:
        """Put the child, with its ancestors, before each parent in turn."""
        for parent in self.choices[child].parents:
            order, first, last = self.order, self._rank[parent], self._rank[child]
            between, ancestors = order[first : last + 1], {child}
            for variable in reversed(between):
                if variable in ancestors:
                    ancestors.update(self.choices[variable].parents)
            ancestors.remove(parent)
            if any(parent in self.families[variable].required for variable in ancestors):
                continue
            between.sort(key=lambda variable: variable not in ancestors)
            if self._try([*order[:first], *between, *order[last + 1 :]], first, last):
                return True
        return False

    def _try(self, order: list[int], first: int, last: int) -> bool:
        """Take an order that differs between two places, if it scores better."""
        changed: dict[int, Choice] = {}
        available = self._before[first]
        for variable in order[first : last + 1]:
            if (available ^ self._before[self._rank[variable]]) & self.choices[variable].sensitive:
                changed[variable] = self.families[variable].choose(available)
            available |= 1 << variable
        if sum(choice.score - self.choices[v].score for v, choice in changed.items()) <= TIE / 2:
            return False
        self._adopt(order)
        for variable, choice in changed.items():
            self._toggle(variable, choice.sensitive ^ self.choices[variable].sensitive)
            self.choices[variable] = choice
        return True
