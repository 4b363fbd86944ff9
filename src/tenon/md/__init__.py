"""Molecular dynamics with DeePMD potentials."""

__all__: list[str] = []
