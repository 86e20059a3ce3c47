#include "primitive/narrow.h"

#include <inttypes.h>

#include "tensor/md.h"

drupe_narrow_options drupe_narrow_defaults(void) {
    return (drupe_narrow_options){sizeof(drupe_narrow_options), .dst_dtype = -1, .dst_scale = 1};
}

drupe_status check_zero_point(const char *name, int zero_point, drupe_dtype dtype) {
    REQUIRE(least_of(dtype) <= zero_point && zero_point <= greatest_of(dtype),
            "%s is %d, which is outside %s's range of %d to %d", name, zero_point,
            dtype_name(dtype), least_of(dtype), greatest_of(dtype));
    return DRUPE_OK;
}

static drupe_status check_operands(drupe_dtype src, drupe_dtype weights, bool half_weights) {
    TRY(refuse_i64(src, "src"));
    TRY(refuse_i64(weights, "weights"));
    if (src == DRUPE_F16)
        return fail(DRUPE_UNSUPPORTED, "src: f16 is for storage only; reorder it to f32 or bf16");
    drupe_dtype wanted = dtype_size(src) == 1 ? DRUPE_I8 : src;
    REQUIRE(weights == wanted || (half_weights && src == DRUPE_F32 && dtype_size(weights) == 2),
            "weights: the dtype is %s and src's is %s; convert one. That src takes weights of %s%s",
            dtype_name(weights), dtype_name(src), dtype_name(wanted),
            half_weights && src == DRUPE_F32 ? ", f16 or bf16" : "");
    return DRUPE_OK;
}

static drupe_status choose_dst(int *dst, drupe_dtype src) {
    bool bytes = dtype_size(src) == 1;
    if (*dst == -1) *dst = bytes ? DRUPE_F32 : src;
    REQUIRE((unsigned)*dst < DTYPE_COUNT, "dst_dtype is %d, which is no drupe_dtype", *dst);
    bool offered = bytes ? dtype_size(*dst) != 2 && *dst != DRUPE_I64
                         : *dst == (int)src || (src == DRUPE_BF16 && *dst == DRUPE_F32);
    REQUIRE(offered, "dst_dtype is %s, but a src of %s gives %s", dtype_name(*dst), dtype_name(src),
            bytes               ? "f32, u8, i8 or i32"
            : src == DRUPE_BF16 ? "bf16 or f32"
                                : dtype_name(src));
    return DRUPE_OK;
}

drupe_status narrow_options_init(drupe_narrow_options *checked, const drupe_narrow_options *given,
                                 drupe_dtype src, drupe_dtype weights, bool half_weights) {
    REQUIRE(!given || !given->size || given->size == sizeof *given,
            "narrow: its size is %zu, not %zu; start from drupe_narrow_defaults()", given->size,
            sizeof *given);
    drupe_narrow_options o = given ? *given : drupe_narrow_defaults();
    if (o.dst_scale == 0) { /* it started from zeroes */
        o.dst_scale = 1;
        if (!o.dst_dtype) o.dst_dtype = -1;
    }
    TRY(check_operands(src, weights, half_weights));
    TRY(choose_dst(&o.dst_dtype, src));
    if (dtype_size(src) == 1) TRY(check_zero_point("src_zero_point", o.src_zero_point, src));
    else
        REQUIRE(!o.src_zero_point && !o.src_zero_point_is_arg,
                "src_zero_point is for a src of u8 or i8, not of %s", dtype_name(src));
    REQUIRE(o.dst_scale >= 0x1p-100f && o.dst_scale <= 0x1p100f,
            "dst_scale is %g, but must be positive and finite, from 2^-100 to 2^100", o.dst_scale);
    if (dtype_size(o.dst_dtype) == 1)
        TRY(check_zero_point("dst_zero_point", o.dst_zero_point, o.dst_dtype));
    else
        REQUIRE(o.dst_scale == 1 && !o.dst_zero_point, "%s is for a dst of u8 or i8, not of %s",
                o.dst_zero_point ? "dst_zero_point" : "dst_scale", dtype_name(o.dst_dtype));
    *checked = o;
    return DRUPE_OK;
}

drupe_status check_sums_fit(const drupe_narrow_options *options, drupe_dtype src, int64_t depth) {
    if (dtype_size(src) != 1) return DRUPE_OK;
    int zero = options->src_zero_point;
    int64_t farthest = max64(greatest_of(src) - zero, zero - least_of(src));
    int64_t most = INT32_MAX / ((options->src_zero_point_is_arg ? UINT8_MAX : farthest) * 128);
    REQUIRE(depth <= most,
            "weights: a reduction of %" PRId64 " products could overflow i32; the limit with this "
            "src_zero_point is %" PRId64 ". Split it, or use f32",
            depth, most);
    return DRUPE_OK;
}
