"""Statistics, comparisons, explanations and the gate: pure functions of scores."""
