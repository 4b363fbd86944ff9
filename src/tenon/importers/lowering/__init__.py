"""Ops that model formats have in common, written in Tenon's ops.

They differ from Tenon's own ops of the same names in what the formats allow: arguments that are
computed at run time, uneven padding, and axes that may turn out to be empty.
"""
