#pragma once
#include <stdlib.h>
#include <sys/mman.h>

/* The linker sends the models' allocations here, to be counted and failed on demand. */
static _Thread_local int allowed = -1, made;
static int refuse(void) { return made++, allowed == 0 || (allowed > 0 && (allowed--, 0)); }
void *__real_malloc(size_t), *__real_calloc(size_t, size_t);
void *__real_realloc(void *, size_t), *__real_aligned_alloc(size_t, size_t);
void *__real_mmap(void *, size_t, int, int, int, off_t);
void *__wrap_malloc(size_t bytes) { return refuse() ? NULL : __real_malloc(bytes); }
void *__wrap_calloc(size_t n, size_t bytes) { return refuse() ? NULL : __real_calloc(n, bytes); }
void *__wrap_realloc(void *old, size_t n) { return refuse() ? NULL : __real_realloc(old, n); }
void *__wrap_aligned_alloc(size_t unit, size_t bytes) {
    return refuse() ? NULL : __real_aligned_alloc(unit, bytes);
}
void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
    return refuse() ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
}
