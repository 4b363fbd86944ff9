"""Benchmarks of Tenon and its peers. `rows.py` lists the workloads, and `harness.py` times them."""
