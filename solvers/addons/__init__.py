"""Continual-learning methods that act on the solver, one per file."""
