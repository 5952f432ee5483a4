"""The search, as pure functions of fixed shapes: standardise, coreset, starts, converge, score."""
