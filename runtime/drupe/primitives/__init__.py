"""Operations that are planned from descriptors, and leave layouts and buffers to the caller."""
