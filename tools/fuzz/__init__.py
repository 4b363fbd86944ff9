"""Fuzzes the file readers. Each mutated file must give a result or raise a `TenonError`."""
