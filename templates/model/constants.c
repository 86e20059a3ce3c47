#include "model/constants.h"

#include <pthread.h>
#include <stdlib.h>

#include "model/pages.h"

typedef struct {
    pages memory;
    _Atomic int users;
} shared_block;

typedef struct packing {
    struct packing *other; /* of the same constant */
    shared_block *block;
    char *data;
    drupe_md md;
} packing;

/* Held to add a packing or to release a constant. Finding a packing needs no lock. */
static pthread_mutex_t packing_lock = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&packing_lock); }
static void unlock(void) { pthread_mutex_unlock(&packing_lock); }

/* A fork waits for the lock, so that the child finds no packing half made. */
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock, unlock, unlock); }

/* Finds the packing with that layout. With no `md` it finds a strided one, from which the elements
 * can be read back. */
static const packing *find(const drupe_constant *constant, const drupe_md *md) {
    const packing *each = __atomic_load_n(&constant->packings, __ATOMIC_ACQUIRE);
    while (each && !(md ? md_equal(&each->md, md) : each->md.kind == MD_STRIDED))
        each = each->other;
    return each;
}

static drupe_status plain_md(drupe_md *plain, const drupe_md *like, const int64_t *strides) {
    int64_t row_major[DRUPE_MAX_DIMS], stride = 1;
    for (int axis = like->ndims - 1; axis >= 0; axis--)
        row_major[axis] = stride, stride *= like->dims[axis];
    return md_init_strided(plain, "the weights", like->ndims, like->dims, like->dtype,
                           strides ? strides : row_major);
}

static drupe_status fill(const drupe_constant *constant, const drupe_md *md, void *data) {
    if (!constant->data) {
        const packing *source = find(constant, NULL);
        return drupe_reorder(&source->md, source->data, md, data);
    }
    drupe_md plain;
    TRY(plain_md(&plain, md, constant->strides));
    return drupe_reorder(&plain, constant->data, md, data);
}

static void release_block(shared_block *block) {
    if (--block->users) return;
    pages_free(&block->memory);
    free(block);
}

static drupe_status add(const packing_request *request, shared_block *block, char *data) {
    TRY(fill(request->constant, request->md, data));
    packing *fresh = malloc(sizeof *fresh);
    if (!fresh) return fail(DRUPE_OUT_OF_MEMORY, "no memory to pack a model's weights");
    *fresh = (packing){request->constant->packings, block, data, *request->md};
    block->users++;
    __atomic_store_n(&request->constant->packings, fresh, __ATOMIC_RELEASE);
    return DRUPE_OK;
}

/* Sets the addresses of the packings that exist, and returns the bytes that the others need. A
 * packing that several requests share is counted for each; the excess pages are never touched. */
static int64_t missing_bytes(const packing_request *requests, int count) {
    int64_t bytes = 0;
    for (const packing_request *each = requests; each < requests + count; each++) {
        const packing *found = find(each->constant, each->md);
        if (found) *each->address = (intptr_t)found->data;
        else bytes += round_up(each->md->size + 1, CACHE_LINE);
    }
    return bytes;
}

static drupe_status pack_missing(const packing_request *requests, int count) {
    shared_block *block = calloc(1, sizeof *block);
    if (!block) return fail(DRUPE_OUT_OF_MEMORY, "no memory to pack a model's weights");
    block->users = 1;
    drupe_status status = pages_take(&block->memory, missing_bytes(requests, count));
    char *next = block->memory.data;
    for (int i = 0; i < count && status == DRUPE_OK; i++) {
        if (find(requests[i].constant, requests[i].md)) continue;
        int64_t bytes = round_up(requests[i].md->size + 1, CACHE_LINE);
        pages_fill(&block->memory, next + bytes - block->memory.data);
        status = add(&requests[i], block, next);
        next += bytes;
    }
    release_block(block);
    return status;
}

drupe_status constants_pack(const packing_request *requests, int count) {
    drupe_status status = DRUPE_OK;
    while (status == DRUPE_OK && missing_bytes(requests, count)) {
        lock();
        status = pack_missing(requests, count);
        unlock();
    }
    return status;
}

int drupe_constant_release(drupe_constant *constant) {
    lock();
    if (find(constant, NULL)) constant->data = NULL;
    bool released = !constant->data;
    unlock();
    return released;
}

drupe_status drupe_constant_read(const drupe_constant *constant, void *elements) {
    const packing *source = find(constant, NULL);
    drupe_md plain;
    TRY(plain_md(&plain, &source->md, NULL));
    return drupe_reorder(&source->md, source->data, &plain, elements);
}

void drupe_constant_clear(drupe_constant *constant) {
    for (packing *other; constant->packings; constant->packings = other) {
        other = constant->packings->other;
        release_block(constant->packings->block);
        free(constant->packings);
    }
}
