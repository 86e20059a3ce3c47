/* Makes strides and offsets negative, and greater than 4 GB.
 *
 * The buffers are mapped again every FAR bytes, and nothing is mapped between those repeats. So a
 * distance that grows or shrinks by FAR still leads to the same data, and no case has to allow for
 * it. One that loses its sign or its upper half leads to an unmapped page. */
#include "runner.h"

/* Each slot lies in a repeat of its own, so that the distance between two buffers is vast too. */
char *slot_address(int slot) { return (char *)MIDDLE + slot * (FAR + 2 * SLOT_BYTES); }

/* A multiple of FAR to add to a distance. It is 0 half the time: fast paths want dense strides. */
static int64_t random_move(void) {
    int64_t repeats = scope == USUAL ? 1 : random_int(1, 4);
    return one_in(2) ? 0 : FAR * (one_in(2) ? repeats : -repeats);
}

static void move_table(int64_t *table) {
    for (const region *r = regions; r < regions + region_count; r++)
        if (r->data <= (char *)table && (char *)table < r->data + r->data_bytes)
            for (int64_t *entry = table; (char *)(entry + 1) <= r->data + r->data_bytes; entry++)
                *entry += random_move();
}

void move_far(void *args) {
    for (const distance_field *field = current->distances; field->kind != NO_MORE; field++) {
        int64_t *value = (int64_t *)((char *)args + field->offset);
        if (field->kind == STRIDE) *value += random_move();
        else move_table((int64_t *)*value);
    }
}
