"""Seeded choices, as plain Python values."""

import numpy as np


class Dice:
    def __init__(self, seed):
        self.numpy = np.random.default_rng(seed)

    def between(self, low, high):
        """An integer, with both ends included."""
        return int(self.numpy.integers(low, high + 1))

    def chance(self, probability):
        return bool(self.numpy.random() < probability)

    def pick(self, choices):
        return choices[self.between(0, len(choices) - 1)]

    def weighted(self, weights):
        return self.pick([choice for choice, weight in weights.items() for _ in range(weight)])

    def some(self, choices, probability):
        """From a mapping of names to their possible values: some names, each with one value."""
        return {
            name: self.pick(values) for name, values in choices.items() if self.chance(probability)
        }
