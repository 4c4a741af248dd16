"""Generator back ends, one per file."""
