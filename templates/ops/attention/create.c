/* Checks attention's tensors, and chooses its blocks. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "epilogue/step.h"
#include "gemm/fixed.h"
#include "ops/attention/plan.h"

enum {
    FEW_QUERIES = 4,         /* for so few, packing costs more than it gains */
    BLOCK_ELEMENTS = 32768,  /* of a block's keys and values */
    GROUP_ELEMENTS = 262144, /* of a group's queries and sums */
    BUNDLE_ELEMENTS = 6144,  /* of a bundle's keys and scores, which stay in L1 */
    BLOCK_STEP = 64,         /* keys: whole panels */
    LEAST_BLOCK = 256,       /* so that wide heads' sums are seldom rescaled */
    MOST_BLOCK = 512,
};

/* The dim that is `back` from the last, or 1 if there is none. */
static int64_t dim_from_end(const drupe_md *md, int back) {
    return back < md->ndims ? md->dims[md->ndims - 1 - back] : 1;
}

static drupe_status take_matrices(drupe_md *md, const drupe_md *given, const char *name) {
    TRY(operator_input(md, given, name, false));
    REQUIRE(md->ndims >= 2, "%s has %d dims, but needs a sequence's and a head's", name, md->ndims);
    return DRUPE_OK;
}

/* Finds the result's dims, and how many heads the keys and values have. */
static drupe_status result_dims(const drupe_md *in, int *ndims, int64_t *dims, int64_t *groups) {
    REQUIRE(dim_from_end(&in[QUERY], 0) == dim_from_end(&in[KEY], 0),
            "query has %" PRId64 " elements in a head, but key has %" PRId64,
            dim_from_end(&in[QUERY], 0), dim_from_end(&in[KEY], 0));
    REQUIRE(dim_from_end(&in[KEY], 1) == dim_from_end(&in[VALUE], 1),
            "key has a sequence of %" PRId64 ", but value has one of %" PRId64,
            dim_from_end(&in[KEY], 1), dim_from_end(&in[VALUE], 1));
    int count = *ndims = max64(in[QUERY].ndims, max64(in[KEY].ndims, in[VALUE].ndims));
    dims[count - 1] = dim_from_end(&in[VALUE], 0), dims[count - 2] = dim_from_end(&in[QUERY], 1);
    for (int back = 2; back < count; back++) {
        int64_t *size = &dims[count - 1 - back];
        *size = 1;
        for (int t = VALUE; t >= QUERY; t--)
            if (dim_from_end(&in[t], back) != 1) *size = dim_from_end(&in[t], back);
    }
    int64_t heads = count > 2 ? dims[count - 3] : 1, of_key = dim_from_end(&in[KEY], 2);
    int64_t of_value = dim_from_end(&in[VALUE], 2);
    REQUIRE(of_key == of_value || of_key == 1 || of_value == 1,
            "key has %" PRId64 " heads, but value has %" PRId64, of_key, of_value);
    *groups = of_key == 1 ? of_value : of_key;
    REQUIRE(*groups ? heads % *groups == 0 : !heads,
            "query has %" PRId64 " heads, which is no multiple of the %" PRId64 " of key and value",
            heads, *groups);
    return DRUPE_OK;
}

/* Adds the argument, which must broadcast to `dims`. Its heads become two axes: the groups, and the
 * heads of a group. */
static drupe_status add_tensor(attention *self, int tensor, int arg, const drupe_md *md,
                               const int64_t *dims) {
    int axes = self->head_axes - 1, size = dtype_size(md->dtype);
    drupe_md view;
    TRY(operator_broadcast(&view, md, name_of_arg(arg).chars, axes + 2, dims));
    head_matrices *m = &self->tensors[tensor];
    *m = (head_matrices){arg, md->dtype, view.strides[axes] * size, view.strides[axes + 1] * size,
                         .heads = {0}};
    for (int axis = 0; axis < axes; axis++) m->heads[axis] = view.strides[axis] * size;
    if (axes && tensor != KEY && tensor != VALUE) {
        m->heads[axes] = m->heads[axes - 1];
        m->heads[axes - 1] *= self->heads[axes];
    }
    primitive_add_arg(&self->base, arg, tensor == RESULT ? ARG_OUTPUT : ARG_INPUT, md);
    return DRUPE_OK;
}

static drupe_status add_tensors(attention *self, const drupe_md *in, const drupe_md *given_dst) {
    int ndims = 0;
    int64_t dims[DRUPE_MAX_DIMS], groups = 1;
    TRY(result_dims(in, &ndims, dims, &groups));
    drupe_md md;
    TRY(operator_output(&md, given_dst, ndims, dims, &in[QUERY]));
    int axes = ndims - 2;
    self->queries = dims[axes], self->width = dims[axes + 1];
    self->keys = dim_from_end(&in[KEY], 1), self->depth = dim_from_end(&in[KEY], 0);
    self->head_axes = axes + 1;
    memcpy(self->heads, dims, axes * sizeof *dims);
    self->heads[axes] = axes && groups ? dims[axes - 1] / groups : 1;
    if (axes) self->heads[axes - 1] = groups;

    for (int t = QUERY; t <= VALUE; t++) {
        int64_t own[DRUPE_MAX_DIMS];
        memcpy(own, t == QUERY ? dims : self->heads, axes * sizeof *dims);
        own[axes] = dim_from_end(&in[t], 1), own[axes + 1] = dim_from_end(&in[t], 0);
        TRY(add_tensor(self, t, DRUPE_ARG_QUERY + t, &in[t], own));
    }
    TRY(add_tensor(self, RESULT, DRUPE_ARG_DST, &md, dims));
    dims[axes + 1] = self->keys;
    for (int i = 0; i < self->formula.step_count; i++) {
        const score_step *step = &self->formula.steps[i];
        if (step->action <= SCORE_OPERAND)
            TRY(step_check(&(drupe_step){step->action == SCORE_FUNCTION ? 1 : 2, step->kind,
                                         .alpha = step->alpha, .beta = step->beta}));
        if (step->action == SCORE_FUNCTION) continue;
        TRY(operator_input(&md, step->operand, "mask", false));
        TRY(add_tensor(self, FIRST_OPERAND + i, step->arg, &md, dims));
    }
    return DRUPE_OK;
}

/* Single queries of heads that share their keys and values become the queries of one head. */
static void join_single_queries(attention *self) {
    if (self->queries != 1 || self->formula.causal) return;
    for (int axis = self->head_axes - 1; axis >= 0; axis--) {
        bool shared = !self->tensors[KEY].heads[axis] && !self->tensors[VALUE].heads[axis];
        if (!shared || self->heads[axis] == 1) continue;
        self->queries = self->heads[axis], self->heads[axis] = 1;
        for (int t = 0; t < TENSORS; t++)
            if (t != KEY && t != VALUE) self->tensors[t].row = self->tensors[t].heads[axis];
        return;
    }
}

static void bundle_short_heads(attention *self) {
    const head_matrices *m = self->tensors;
    bool is_short = self->queries <= MOST_SHORT && 0 < self->keys && self->keys <= MOST_SHORT;
    bool in_place = has_f32_rows(&m[QUERY]) && has_f32_rows(&m[VALUE]) && has_f32_rows(&m[RESULT]);
    if (!is_short || !in_place || self->formula.causal || (self->by_dots && self->keys > LINE))
        return;
    for (int axis = 0; axis < self->head_axes; axis++)
        if (self->heads[axis] > 1) self->bundle_axis = axis;
    int64_t each = self->block * self->depth + self->queries * (self->block + LINE);
    self->bundle =
        clamp64(BUNDLE_ELEMENTS / each, 1, min64(self->heads[self->bundle_axis], MOST_BUNDLE));
    self->strip = self->group = self->bundle * self->queries;
    self->by_dots = self->packs_values = false, self->packs_keys = true;
}

#ifndef WITHOUT_INT16
/* Keys and values are rounded at each call, which pays only if many queries share them. The costs
 * are counted in FMAs for a vector of scores. */
static bool rounding_pays(const attention *self) {
    if (self->bundle || self->queries <= STRIP || self->depth > FIXED_MAX_TERMS) return false;
    const target *cpu = self->base.target;
    double saved = self->depth * (1 - fixed_share(cpu, cpu->backend, self->depth, self->block)) +
                   self->width * (1 - fixed_share(cpu, cpu->backend, self->block, self->width));
    double rounding = 40.0 * (self->depth + self->width); /* of its keys and values */
    double sharers = self->formula.causal ? self->group / 2 : self->group;
    return self->depth && saved > rounding / sharers;
}

static void use_fixed_point(attention *self) {
    self->kind = gemm_fixed(self->base.target, self->base.backend);
    self->packs_values = true;
    strcat(self->base.impl, ":int16");
}
#endif

static void choose_blocks(attention *self) {
    const head_matrices *key = &self->tensors[KEY], *value = &self->tensors[VALUE];
    self->kind = gemm_plain(self->base.backend, DRUPE_F32);
    self->dots = gemm_dots(self->base.backend);
    int64_t both = self->depth + self->width;
    int64_t most =
        clamp64(BLOCK_ELEMENTS / both / BLOCK_STEP * BLOCK_STEP, LEAST_BLOCK, MOST_BLOCK);
    self->block = round_up(even_piece(max64(self->keys, 1), most), LINE);
    self->strip = min64(self->queries, STRIP);
    self->group = min64(self->queries, max64(GROUP_ELEMENTS / both / STRIP, 2) * STRIP);

    bool few = self->queries <= FEW_QUERIES;
    self->by_dots = few && has_f32_rows(key) && (self->queries == 1 || self->keys > LINE);
    self->packs_keys = !self->by_dots && !(few && key->dtype == DRUPE_F32 && key->row == ELEMENT);
    bool whole_vectors = self->width % self->kind.lanes == 0;
    self->packs_values =
        !has_f32_rows(value) || !(few || (self->queries <= STRIP && whole_vectors));

    bundle_short_heads(self);
#ifndef WITHOUT_INT16
    if (self->formula.precision == DRUPE_PRECISION_INT16 && rounding_pays(self))
        use_fixed_point(self);
#endif

    int64_t heads = 1;
    for (int axis = 0; axis < self->head_axes; axis++) heads *= self->heads[axis];
    const double per_head = 500, per_term = 0.5 / self->kind.lanes, per_score = 0.6; /* cycles */
    double per_key = 0.2 * both + self->queries * (per_term * both + per_score);
    self->load =
        (workload){heads * div_up(self->queries, self->strip),
                   heads * (per_head + self->keys * per_key), attention_scratch_bytes(self)};
}

static void describe(const drupe_primitive *base, text *out) {
    for (const primitive_arg *arg = base->args; arg < base->args + base->arg_count; arg++) {
        if (arg->role & ARG_OUTPUT) continue;
        text_add(out, "%s%s ", arg == base->args ? "" : ", ", name_of_arg(arg->id).chars);
        describe_numbers(out, arg->md.ndims, arg->md.dims);
    }
    if (((const attention *)base)->formula.causal) text_add(out, ", causal");
}

static void explain(const drupe_primitive *base, text *out) {
    const attention *self = (const attention *)base;
    if (self->bundle)
        text_add(out,
                 "loop nest:\n  for each bundle of up to %" PRId64 " heads, whose keys are packed\n"
                 "kernels: %s, f32_row_exp\n",
                 self->bundle, self->kind.family);
    else if (self->load.items)
        text_add(out,
                 "loop nest:\n  for each head, and each group of up to %" PRId64 " queries\n"
                 "    for each block of %" PRId64 " keys, %s, and their values, %s\n"
                 "      for each strip of %" PRId64 " queries\n"
                 "kernels: %s for the scores, f32_row_exp, %s for the values\n",
                 self->group, self->block, self->packs_keys ? "packed" : "in place",
                 self->packs_values ? "packed" : "in place", self->strip,
                 (self->by_dots ? self->dots : self->kind).family, self->kind.family);
    workload_explain(&self->load, self->bundle ? "heads" : "strips", out);
}

static const primitive_class CLASS = {"attention", attention_run, describe, EXPLAINER(explain)};

static drupe_status plan(attention *self, const drupe_md *query, const drupe_md *key,
                         const drupe_md *value, const drupe_md *dst) {
    drupe_md in[VALUE + 1];
    TRY(take_matrices(&in[QUERY], query, "query"));
    TRY(take_matrices(&in[KEY], key, "key"));
    TRY(take_matrices(&in[VALUE], value, "value"));
    TRY(add_tensors(self, in, dst));
    attention_formula *formula = &self->formula;
    TRY(check_precision(formula->precision));
    REQUIRE(isfinite(formula->scale), "scale is %g, but must be finite", formula->scale);
    if (!primitive_find_arg(&self->base, DRUPE_ARG_DST)->md.size) return DRUPE_OK;
    formula->causal_offset = clamp64(formula->causal_offset, -self->queries, self->keys);
    formula->causal &= formula->causal_offset < self->keys - 1;
    join_single_queries(self);
    choose_blocks(self);
    return DRUPE_OK;
}

drupe_status attention_create(drupe_primitive **out, const drupe_md *query, const drupe_md *key,
                              const drupe_md *value, const drupe_md *dst,
                              const attention_formula *formula) {
    TRY(primitive_new(out, &CLASS, sizeof(attention), FIRST_OPERAND + formula->step_count));
    attention *self = (attention *)*out;
    self->formula = *formula;
    return primitive_finish(out, plan(self, query, key, value, dst));
}

drupe_status drupe_attention_create(drupe_primitive **out, const drupe_md *query,
                                    const drupe_md *key, const drupe_md *value, const drupe_md *dst,
                                    const drupe_attention_options *options) {
    CHECK_OPTIONS(out, options);
    REQUIRE(options->causal || !options->causal_offset, "causal_offset is given without causal");
    int64_t depth = query && query->ndims ? max64(dim_from_end(query, 0), 1) : 1;
    attention_formula formula = {options->scale ? *options->scale : 1 / sqrt(depth),
                                 options->causal, options->causal_offset, .zeroes_masked = true,
                                 .precision = options->precision};
    const drupe_md *mask = options->mask;
    if (mask) {
        drupe_dtype dtype = mask->dtype;
        REQUIRE(dtype == DRUPE_U8 || dtype_is_floating(dtype),
                "mask is of %s, but must be of floats or of u8", dtype_name(dtype));
        score_step hides = {SCORE_KEEP, 0, -INFINITY, 0, DRUPE_ARG_MASK, mask};
        score_step adds = {SCORE_OPERAND, DRUPE_BINARY_ADD, 1, 0, DRUPE_ARG_MASK, mask};
        formula.steps[formula.step_count++] = dtype == DRUPE_U8 ? hides : adds;
    }
    return attention_create(out, query, key, value, dst, &formula);
}
