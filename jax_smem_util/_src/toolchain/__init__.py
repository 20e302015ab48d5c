"""The compilers: XLA's plugins, the assembler, and a cache of results."""
