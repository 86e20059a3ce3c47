/* Runs a kernel's counting copy, and tells which blocks and which counts of turns it has had. */
#include "runner.h"

/* Bit N is set if the loop has run N turns; bit 3, if three or more. */
static int turns_had(const loop_turns *loop) {
    int had = 0;
    for (int state = NO_TURNS; state < TURN_STATES; state++)
        had |= loop->ended_in[state] << (state - NO_TURNS);
    return had;
}

bool lacks_blocks(void) {
    const counting *c = current->counting;
    for (int b = 0; c && b < c->block_count; b++)
        if (!c->blocks[b].runs) return true;
    return false;
}

bool lacks_turns(void) {
    const counting *c = current->counting;
    for (int l = 0; c && l < c->loop_count; l++)
        if (c->loops[l].wanted & ~turns_had(&c->loops[l])) return true;
    return false;
}

void run_counting(const void *args) {
    const counting *c = current->counting;
    for (loop_turns *loop = c->loops; loop < c->loops + c->loop_count; loop++)
        loop->state = loop->is_outermost ? NO_TURNS : NOT_COUNTING;
    c->kernel(args);
    for (loop_turns *loop = c->loops; loop < c->loops + c->loop_count; loop++)
        loop->ended_in[loop->state] = 1;
}

void report_coverage(void) {
    const counting *c = current->counting;
    if (!c) return;
    start_line("unreached");
    for (int b = 0; b < c->block_count; b++)
        if (!c->blocks[b].runs) put_number(" ", b);
    put_char('\n');
    start_line("turns");
    for (int l = 0; l < c->loop_count; l++) put_number(" ", turns_had(&c->loops[l]));
    put_char('\n');
}
