#include "ops/rnn/rounded.h"

#include "gemm/fixed.h"

matrix round_rows(const weights *w, matrix from, int64_t rows) {
    const rnn *p = w->us->run->plan;
    int64_t depth = w->plan->depth, pitch = fixed_pitch(depth);
    scratch_area room = {(char *)(own_scratch(w->us) + p->panel_size), 0};
    char *to = fixed_take_rows(&room, rows, depth);
    fixed_round_matrix(p->base.backend, from.data, from.row * ELEMENT, rows, depth, to, pitch);
    return (matrix){(float *)to, pitch / ELEMENT};
}

/* Neighbouring vectors of one gate. */
typedef struct {
    gemm_b weights;
    int64_t column, vectors, pairs; /* `column` is the first one's, in a row of gates */
} gate_vectors;

static void multiply_one_row(const rnn *p, const product_job *job, int64_t row, gate_vectors part) {
    int64_t first = job->backwards ? part.vectors - 1 : 0, way = job->backwards ? -1 : 1;
    int64_t column = part.column + first * p->fixed.lanes;
    float *c = from_row(job->c, row).data + column;
    p->base.backend->fixed_gemv(&(fixed_gemv_args){
        .a = from_row(job->a, row).data,
        .b = (const char *)part.weights.data + first * part.weights.vector,
        .c = c,
        .bias = job->bias ? job->bias + column : NULL,
        .addend = job->add ? c : NULL,
        .k = part.pairs,
        .vectors = part.vectors,
        .b_vector = way * part.weights.vector,
        .c_vector = way * part.weights.step,
    });
}

static void multiply_in_tiles(const rnn *p, const product_job *job, gate_vectors part) {
    const gemm_kind *kind = &p->fixed;
    int64_t widest = gemm_widest(kind), panels = div_up(part.vectors, widest);
    int64_t bytes = widest * part.weights.vector; /* of a panel */
    fetch_list ahead;
    ahead.step = div_up(bytes, gemm_turns(kind, job->rows, widest, part.pairs));
    gemm_product panel = {
        .rows = job->rows,
        .k = part.pairs,
        .a = {job->a.data, .row = job->a.row * ELEMENT, .step = ELEMENT},
        .b = part.weights,
        .c = {.row = job->c.row * ELEMENT, .vector = kind->lanes * ELEMENT},
        .ahead = job->rows > GEMV_ROWS ? &ahead : NULL,
    };
    for (int64_t i = 0; i < panels; i++) {
        int64_t first = (job->backwards ? panels - 1 - i : i) * widest;
        int64_t column = part.column + first * kind->lanes;
        panel.columns = min64(widest, part.vectors - first) * kind->lanes;
        panel.b.data = (const char *)part.weights.data + first * part.weights.vector;
        panel.c.data = job->c.data + column;
        panel.ends = gemm_add_to(job->add ? panel.c.data : NULL);
        panel.ends.bias = job->bias ? job->bias + column : NULL;
        uintptr_t next = (uintptr_t)panel.b.data + (job->backwards ? -bytes : bytes);
        ahead.count = 0;
        if (panel.ahead) fetch_later(&ahead, (const void *)next, bytes, 1, 0);
        gemm_multiply(kind, &panel);
    }
}

range multiply_rounded(const weights *w, product_job *job, int64_t count) {
    enum { FEW_ROWS = 3 };
    range *left = &job->blocks, blocks = *left;
    int64_t taken = round_up(min64(count, size_of(blocks)), 2); /* whole tiles */
    if (job->backwards) left->end = blocks.begin = max64(blocks.end - taken, blocks.begin);
    else left->begin = blocks.end = min64(blocks.begin + taken, blocks.end);
    if (!job->rows || !size_of(blocks)) return blocks;

    const rnn *p = w->us->run->plan;
    int64_t lanes = p->fixed.lanes, depth = w->plan->depth;
    int64_t per_gate = div_up(w->plan->columns, lanes), first = blocks.begin * (BLOCK / lanes);
    int64_t vectors = min64(blocks.end * (BLOCK / lanes), per_gate) - first;
    /* With few rows and few weights, a tile takes longer to start than to run, so each row goes
     * alone. */
    int64_t reread = (job->rows - 1) * vectors * fixed_vector_bytes(lanes, depth);
    bool row_by_row = job->rows <= FEW_ROWS && reread <= p->base.target->l1 / 2;
    for (int64_t i = 0; i < size_of(job->gates); i++) {
        int64_t gate = job->backwards ? job->gates.end - 1 - i : job->gates.begin + i;
        gate_vectors part = {fixed_weights(w->packed, lanes, depth, gate * per_gate + first),
                             gate * p->gate_size + blocks.begin * BLOCK, vectors, div_up(depth, 2)};
        if (!row_by_row) multiply_in_tiles(p, job, part);
        for (int64_t row = 0; row_by_row && row < job->rows; row++)
            multiply_one_row(p, job, row, part);
    }
    return blocks;
}
