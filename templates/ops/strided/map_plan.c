/* Chooses a map's tiles, what it stages, and where in scratch each value lies. */
#include "ops/strided/map.h"

enum {
    SCRATCH_ELEMENTS = 4096, /* of all slots together, so that they keep to half of L1 */
    DIRECT_TILE = 16384,     /* elements, if nothing goes through scratch */
    TILE_UNIT = 192,         /* elements: whole passes of every kernel's main loop */
    SMALL_MATRIX = 256,      /* elements, under which a kernel's call costs more than a copy */
    TRANSPOSED_COLUMNS = 64,
};

/* Whether the tensor's tile is one run, or with `step` 0 one element. */
static bool is_run(const loops *nest, int tensor, int64_t step) {
    for (int l = 0; l < nest->count; l++) {
        if (nest->tile[l] > 1 && nest->of[tensor].stride[l] != step) return false;
        step = nest->tile[l] < nest->extent[l] && step ? -1 : step * nest->extent[l];
    }
    return true;
}

static bool is_direct(const map *plan, int tensor) {
    const loops *nest = &plan->nest;
    if (nest->of[tensor].dtype != DRUPE_F32) return false;
    if (plan->flat) return is_run(nest, tensor, 1) || (tensor && is_run(nest, tensor, 0));
    return nest->of[tensor].stride[0] <= 1;
}

/* The loop, other than the innermost, along which some input is contiguous; or 0. */
static int transposed_loop(const loops *nest) {
    for (int t = 1; t < nest->tensors; t++)
        for (int l = 1; l < nest->count && nest->of[t].stride[0] > 1; l++)
            if (nest->of[t].stride[l] == 1 && nest->extent[l] > 1) return l;
    return 0;
}

/* Whether rows should be joined, at the price of a copy of what they broadcast. */
static bool prefers_flat(const loops *nest, int lanes) {
    int64_t columns = nest->extent[0];
    if (nest->count > 2 && columns * nest->extent[1] < SMALL_MATRIX) return true;
    if (nest->extent[1] < 16) return false;
    if (columns < lanes) return true;
    /* A row that repeats is copied only once. */
    for (int t = 0; t < nest->tensors; t++) {
        int64_t stride = nest->of[t].stride[1];
        if (stride && (stride != columns || nest->of[t].stride[0] != 1)) return false;
    }
    bool many_tiles = columns * nest->extent[1] >= DIRECT_TILE;
    return columns % (many_tiles ? 4 * lanes : lanes) && columns <= (many_tiles ? 1024 : 8 * lanes);
}

static void choose_tiles(map *plan, int64_t elements, bool transposed) {
    loops *nest = &plan->nest;
    int64_t size = 1;
    for (int l = 0; l < nest->count; l++) {
        int64_t most = elements / size, extent = max64(nest->extent[l], 1);
        if (l == 0 && transposed)
            most = max64(min64(TRANSPOSED_COLUMNS, most / LINE), most / nest->extent[1]);
        int64_t unit = l == 0 && most >= TILE_UNIT ? TILE_UNIT : most >= LINE ? LINE : 1;
        bool reached = l < 2 || (plan->flat && nest->tile[l - 1] == nest->extent[l - 1]);
        nest->tile[l] = !reached ? 1 : extent <= most ? extent : most / unit * unit;
        size *= nest->tile[l];
    }
    plan->slot_size = round_up(size, LINE);
}

/* Returns how many slots there are. A step's slot is used again once its last reader has run. */
static int assign_slots(map *plan) {
    int slots = 0, last = plan->step_count - 1, last_reader[MAP_INPUTS + MAP_STEPS] = {0};
    for (int t = 0; t < plan->nest.tensors; t++)
        plan->tensor_slot[t] = is_direct(plan, t) ? NO_SLOT : slots++;
    for (int s = 0; s <= last; s++)
        for (int i = 0; i < plan->steps[s].arity; i++) last_reader[plan->steps[s].operands[i]] = s;

    for (int s = 0; s < last; s++) {
        plan->read_later[s] = last_reader[plan->input_count + s] > s + 1 ? STAYS_IN_SCRATCH : 0;
        for (int i = 0; i < plan->input_count; i++)
            plan->read_later[s] |= (uint64_t)(last_reader[i] > s) << i;
    }

    /* A result may have another shape than its operands, so it never takes the slot of one. */
    int first = slots, busy_until[MAP_STEPS];
    for (int s = 0; s < last; s++) {
        plan->step_slot[s] = NO_SLOT;
        if (!plan->steps[s].arity) continue;
        int slot = first;
        while (slot < slots && busy_until[slot - first] >= s) slot++;
        if (slot == slots) slots++;
        busy_until[slot - first] = last_reader[plan->input_count + s];
        plan->step_slot[s] = slot;
    }
    return plan->spare_slot = slots;
}

/* Whether some step's first operand may be a scalar, which then fills the spare slot. */
static bool spreads(const map *plan) {
    for (const drupe_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        int first = step->operands[0];
        if (!step->arity || (first < plan->input_count && !plan->nest.of[1 + first].stride[0]))
            return true;
    }
    return plan->flat;
}

void map_plan(map *plan, const backend *kernels, const drupe_md *const *mds) {
    loops *nest = &plan->nest;
    plan->kernels = kernels;
    loops_init(nest, 1 + plan->input_count, mds, 0);
    int across = transposed_loop(nest);
    if (across) loops_move(nest, across, 1);
    plan->flat = prefers_flat(nest, kernels->lanes);

    choose_tiles(plan, SCRATCH_ELEMENTS, across);
    int slots = assign_slots(plan);
    bool direct = !slots && !spreads(plan);
    /* A kernel comes back for the last columns of its rows, which must then be in L1. */
    bool one_walk = nest->extent[1] == 1 || nest->extent[0] % (4 * kernels->lanes) == 0;
    choose_tiles(plan, direct && one_walk ? DIRECT_TILE : SCRATCH_ELEMENTS / clamp64(slots, 2, 4),
                 across);
    slots = assign_slots(plan);

    double cost = 0.1 * nest->tensors;
    for (int s = 0; s < plan->step_count; s++) cost += step_cost(&plan->steps[s]);
    plan->load = (workload){.items = loops_tile_count(nest),
                            .cycles = cost * md_element_count(mds[0]),
                            .scratch = direct ? 0 : (slots + 1) * plan->slot_size * ELEMENT};
}

void map_explain(const map *plan, text *out) {
    loops_explain(&plan->nest, out);
    text_add(out, "steps on each tile%s:", plan->flat ? ", as one row" : "");
    for (int s = 0; s < plan->step_count; s++) text_add(out, " %s", step_name(&plan->steps[s]));
    text_add(out, "\n");
    for (int t = 0; t < plan->nest.tensors; t++) {
        if (plan->tensor_slot[t] == NO_SLOT) continue;
        if (t) text_add(out, "staged in scratch: input %d\n", t - 1);
        else text_add(out, "staged in scratch: the result\n");
    }
    workload_explain(&plan->load, "tiles", out);
}
