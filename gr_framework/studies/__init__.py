"""Many runs: the grid, its jobs and their comparison."""
