#include "gemm/kind.h"

gemm_kind gemm_plain(const backend *kernels, drupe_dtype dtype) {
    gemm_kind kind = {.lanes = kernels->lanes,
                      .a = dtype,
                      .b = dtype,
                      .a_size = ELEMENT,
                      .b_size = ELEMENT,
                      .sums = dtype,
                      .k_pack = 1,
                      .turn_steps = 4};
    kind.family = "f32_gemm", kind.kernels = kernels->f32_gemm;
#ifndef WITHOUT_I32
    if (dtype == DRUPE_I32) kind.family = "i32_gemm", kind.kernels = kernels->i32_gemm;
#endif
    return kind;
}

gemm_kind gemm_lanewise(const backend *kernels) {
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    kind.family = "f32_lanewise";
    kind.kernels = kernels->f32_lanewise;
    kind.lanewise = true;
    return kind;
}

gemm_kind gemm_thin(const backend *kernels, int lanes) {
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    kind.family = "f32_thin_gemm";
    kind.kernels = kernels->f32_thin_gemm[lanes == kernels->lanes];
    kind.lanes = lanes;
    kind.thin = true;
    return kind;
}

/* Adding lanes up takes longer the more there are, so only the narrowest vectors have kernels. */
gemm_kind gemm_dots(const backend *kernels) {
    if (kernels->narrower) kernels = kernels->narrower;
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    kind.family = "f32_dot";
    kind.kernels = kernels->f32_dot;
    kind.turn_steps = kernels->lanes;
    return kind;
}

gemm_kind gemm_widening(const backend *kernels, drupe_dtype b) {
    gemm_kind kind = gemm_plain(kernels, DRUPE_F32);
    kind.b = b, kind.b_size = dtype_size(b);
#ifndef WITHOUT_F16
    if (b == DRUPE_F16) kind.family = "f32_f16_gemm", kind.kernels = kernels->f32_f16_gemm;
#endif
#ifndef WITHOUT_BF16
    if (b == DRUPE_BF16) kind.family = "f32_bf16_gemm", kind.kernels = kernels->f32_bf16_gemm;
#endif
    return kind;
}
