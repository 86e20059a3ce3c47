#include "ops/reduce/pass.h"

enum {
    ROW_BLOCK = 8192,   /* elements, so that a lane's sum has at most a few hundred terms */
    COLUMN_BLOCK = 512, /* rows, likewise */
    TILE_ELEMENTS = 8192,
    TILE_COLUMNS = 1024,
    LEAST_ROWS = 8, /* that are read side by side; the prefetcher follows few more */
};

/* The marked loop to fold: the innermost if it is long or the only one, or else the longest. */
static int choose_loop(loops *nest) {
    if (!nest->marked) return nest->count++; /* of extent 1, as squares must still be taken */
    if (nest->marked == 1 || (nest->marked & 1 && nest->extent[0] >= 2 * LINE)) return 0;
    int best = 0;
    for (int l = 1; l < nest->count; l++)
        if (nest->marked >> l & 1 && (!best || nest->extent[l] > nest->extent[best])) best = l;
    return best;
}

/* Makes the pass's result a dense tensor, which is then the state. */
static void leave_in_scratch(reduction_pass *pass, reduction_state *state, int64_t blocks) {
    loops *nest = &pass->nest;
    int folded = !pass->horizontal;
    drupe_md *from = &state->from, *to = &state->to;
    from->ndims = to->ndims = nest->count;
    int64_t stride = 1;
    for (int i = 0; i < nest->count; i++) {
        int l = i < 2 ? i ^ pass->horizontal : i; /* a kernel's results are contiguous */
        from->dims[l] = from->padded_dims[l] = to->dims[l] = to->padded_dims[l] =
            l == folded ? blocks : nest->extent[l];
        to->strides[l] = nest->of[1].stride[l];
        from->strides[l] = nest->of[1].stride[l] = stride;
        stride *= from->dims[l];
    }
    from->size = stride * ELEMENT;
    state->marked = nest->marked;
    pass->block_stride = nest->of[1].stride[folded];
    nest->of[1].stride[folded] = 0, nest->of[1].dtype = DRUPE_F32;
}

void reduction_pass_plan(reduction_pass *pass, reduction_state *state) {
    loops *nest = &pass->nest;
    loops_init(nest, 2, (const drupe_md *[]){&state->from, &state->to}, state->marked);
    bool only = !(nest->marked & (nest->marked - 1));
    int chosen = choose_loop(nest);
    pass->horizontal = chosen == 0;
    if (chosen) loops_move(nest, chosen, 1);

    int folded = !pass->horizontal, kept = pass->horizontal;
    int64_t length = nest->extent[folded], most = pass->horizontal ? ROW_BLOCK : COLUMN_BLOCK;
    int64_t block = length <= most ? length : round_up(even_piece(length, most), LINE);
    nest->tile[folded] = block;
    if (pass->horizontal) most = max64(TILE_ELEMENTS / block, 1);
    else most = max64(TILE_COLUMNS, TILE_ELEMENTS / block / LINE * LINE);
    nest->tile[kept] = min64(nest->extent[kept], most);
    /* Small matrices are taken several to a call. */
    if (!pass->horizontal && nest->count > 2)
        nest->tile[2] = clamp64(TILE_ELEMENTS / (block * nest->tile[0]), 1, nest->extent[2]);

    pass->last = only && block == length;
    pass->writes_dst = pass->last && state->to.dtype == DRUPE_F32 &&
                       (nest->of[1].stride[kept] == 1 || nest->extent[kept] == 1);
    pass->block_stride = 0;
    pass->load = (workload){loops_tile_count(nest), .cycles = 0.2 * md_element_count(&state->from)};
    if (!pass->writes_dst) leave_in_scratch(pass, state, div_up(length, block));
}

static void fold_columns(const reduction_job *job, const loops_tile *tile, const float *from,
                         step_output to) {
    const loops *nest = &job->pass->nest;
    int64_t step = nest->of[0].stride[1], rows = tile->extent[1];
    int64_t most =
        to.columns <= 4 * LINE ? rows : max64(LEAST_ROWS, TILE_ELEMENTS / 4 / to.columns);
    fold_args args = {.rows = to.rows,
                      .columns = to.columns,
                      .from_row = nest->of[0].stride[2] * ELEMENT,
                      .to = to.data,
                      .to_row = to.stride * ELEMENT,
                      .tap_step = step * ELEMENT,
                      .tap_rows = 1,
                      .divisor = 1};
    for (int64_t done = 0; done < rows; done += most) {
        args.from = from + done * step, args.taps = min64(most, rows - done),
        args.resume = done > 0;
        job->kernels->f32_fold[job->fold](&args);
    }
}

void reduction_tiles(const void *context, range tiles, void *scratch) {
    (void)scratch;
    const reduction_job *job = context;
    const reduction_pass *pass = job->pass;
    const loops *nest = &pass->nest;
    int folded = !pass->horizontal;
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        loops_tile tile;
        loops_seek(nest, number, &tile);
        const float *from = loops_at(nest, 0, job->from, &tile);
        step_output to = {loops_at(nest, 1, job->to, &tile), nest->count > 2 ? tile.extent[2] : 1,
                          tile.extent[!folded], nest->of[1].stride[2]};
        if (tile.origin[folded])
            to.data += tile.origin[folded] / nest->tile[folded] * pass->block_stride;
        if (pass->horizontal)
            job->kernels->f32_row_fold[job->fold](&(row_fold_args){
                from, tile.extent[1], tile.extent[0], nest->of[0].stride[1] * ELEMENT, to.data, 1});
        else fold_columns(job, &tile, from, to);
        if (pass->last && job->last_step)
            step_apply(job->kernels, job->last_step, to,
                       (step_input[]){{to.data, to.stride, false}, {&job->operand, 0, true}});
    }
}
