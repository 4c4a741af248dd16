"""The scholar: learning, checkpoints, compression and export."""
