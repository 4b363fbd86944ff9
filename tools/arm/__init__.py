"""Cross-compile libtenon for 64-bit Arm, and run model files on it from C under qemu-user.

It needs Debian's packages g++-aarch64-linux-gnu and qemu-user.
"""
