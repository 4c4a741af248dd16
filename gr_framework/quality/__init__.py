"""How good the replayed samples are."""
