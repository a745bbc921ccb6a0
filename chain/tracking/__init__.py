"""Weights & Biases. The run folder is the record, so no failure here ever stops a chain."""
