/* Matrices of elements of any size: copied, or converted by way of f32. */
#pragma once
#include "tensor/nest.h"

/* Copies `rows` of `columns` as the copier's dtypes say, on the calling thread. The fastest cases
 * are rows that are contiguous on both sides, and transpositions. */
void convert_matrix(const copier *by, loop rows, loop columns, const char *from, char *to);

/* Copies matrices whose two or four columns lie apart, and are to be neighbours: the packing of a
 * GEMM's steps. Returns false, having done nothing, for any other copy. */
#ifdef __SSE2__
bool interleave_matrices(int size, loop matrices, loop rows, loop columns, const char *from,
                         char *to);
#else
#define interleave_matrices(...) false
#endif

/* The `convert` kernels, for any pair of types and rows of any length. */
void convert_rows(const backend *kernels, drupe_dtype from, int to, convert_args *args);
