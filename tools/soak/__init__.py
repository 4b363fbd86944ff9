"""A soak test: calls shared models from eight threads with changing shapes, and tracks memory."""
