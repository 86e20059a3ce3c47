/* What all twins share. A twin is a family of kernels in freestanding C: it calls no library. */
#pragma once
#include "target/kernels.h"

/* A pointer to the `type` that lies `bytes` after `base`. */
#define AT(type, base, bytes) ((type *)((const char *)(base) + (bytes)))

enum { MAX_LANES = 16, FLOAT_BYTES = sizeof(float) };
