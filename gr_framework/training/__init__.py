"""The gradient loop, its batches, losses and augmentation. It knows no scholar."""
