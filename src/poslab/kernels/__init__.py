"""Optional C++ kernels for the parts of a small Transformer that torch runs slowly on a CPU.

Each has a plain torch twin, which defines it and takes over where there is no compiler.
"""
