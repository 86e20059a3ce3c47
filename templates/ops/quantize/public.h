/* ---- Dynamic quantisation ---- */

/* Quantises a dense vector of f32 to one of u8, by its own range, as ONNX's DynamicQuantizeLinear
 * does. The range includes 0. DRUPE_ARG_DST_SCALE, f32 (1,), gets a 255th of it, or 1 if it is
 * empty or a NaN. DRUPE_ARG_DST_ZERO_POINT, i32 (1,), gets the byte that stands for 0. A product
 * takes those as its DRUPE_ARG_SRC_SCALE and DRUPE_ARG_SRC_ZERO_POINT. */
DRUPE_API drupe_status drupe_dynamic_quantize_create(drupe_primitive **primitive,
                                                     const drupe_md *src, const drupe_md *dst);
