"""Sampling and augmentation: from recordings to training batches."""
