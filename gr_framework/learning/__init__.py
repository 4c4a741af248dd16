"""The Scholar and what it needs to learn one task."""
