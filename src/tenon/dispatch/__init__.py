"""Dispatch: how a call of an op becomes a kernel launch or a view, and an autograd node."""
