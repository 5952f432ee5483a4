"""One loop that maximises an objective, and the solvers that supply its steps."""
