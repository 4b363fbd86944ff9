"""Turns a call of a Python function into a graph, and records when that graph is valid."""
