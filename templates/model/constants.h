/* Packs a model's weights, once for each layout, for all threads. */
#pragma once
#include "model/executor.h"
#include "tensor/md.h"

typedef struct {
    drupe_constant *constant;
    const drupe_md *md;
    int64_t *address; /* receives the packed copy's address */
} packing_request;

/* Copies that are missing are made in one block, in the order of the requests. */
drupe_status constants_pack(const packing_request *requests, int count);
