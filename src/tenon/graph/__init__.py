"""The graph IR, with its interpreter, its JSON form, its verifier and the tracer that builds it."""
