"""Graphs of the table's ops: what they are, how a function becomes one, and what they mean."""
