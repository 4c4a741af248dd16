"""What a generator, solver, add-on or encoder must provide."""
