/* Matrices of elements of any size: copied, or converted by way of f32. */
#pragma once
#include "tensor/nest.h"

/* Copies `rows` of `columns` as the copier's dtypes say, on the calling thread. The fastest cases
 * are rows that are contiguous on both sides, and transpositions. */
void convert_matrix(const copier *by, loop rows, loop columns, const char *from, char *to);

/* The `convert` kernels, for any pair of types and rows of any length. */
void convert_rows(const backend *kernels, drupe_dtype from, int to, convert_args *args);
