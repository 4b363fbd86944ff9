"""Tenon beside its peers. `rows.py` says what is measured, and `harness.py` how."""
