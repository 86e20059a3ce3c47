"""The assembler that the emitters write to, and its helpers."""
