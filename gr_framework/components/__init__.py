"""The base classes of generators, solvers, add-ons and encoders, and what they are handed."""
