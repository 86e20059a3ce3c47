/* Converts one element between f32 and any dtype but i64. Narrowing rounds to nearest even. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "drupe.h"

typedef union {
    float value;
    uint32_t bits;
} float_bits;

static inline uint32_t bits_of_float(float value) { return (float_bits){.value = value}.bits; }
static inline float float_of_bits(uint32_t bits) { return (float_bits){.bits = bits}.value; }

static inline float widen_bf16(uint16_t half) { return float_of_bits((uint32_t)half << 16); }

static inline uint16_t round_to_bf16(float value) {
    uint32_t bits = bits_of_float(value);
    if (value != value) return bits >> 16 | 0x40;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline float widen_f16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
    if (magnitude >= 0x7c00)
        return float_of_bits(sign | 0x7f800000 | magnitude << 13 | (magnitude > 0x7c00) << 22);
    if (magnitude < 0x400) return float_of_bits(sign | bits_of_float(magnitude * 0x1p-24f));
    return float_of_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t round_to_f16(float value) {
    uint32_t bits = bits_of_float(value), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
    if (magnitude > 0x7f800000) return sign | 0x7e00 | (magnitude >> 13 & 0x3ff);
    if (magnitude >= bits_of_float(65520.0f)) return sign | 0x7c00;
    /* A subnormal's step is that of the floats next to 0.5, so adding 0.5 rounds it. */
    if (magnitude < bits_of_float(0x1p-14f))
        return sign | (bits_of_float(float_of_bits(magnitude) + 0.5f) - bits_of_float(0.5f));
    return sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

/* Saturates, and makes a NaN 0. */
static inline int32_t round_to_integer(float value, int32_t least, int32_t greatest) {
    if (value != value) return 0;
    if (value <= (float)least || value >= (float)greatest) return value < 1 ? least : greatest;
    const double whole = 0x1.8p52; /* a double this large has no fraction */
    return (int32_t)(value + whole - whole);
}

static inline float read_element(const void *row, int64_t j, drupe_dtype dtype) {
    switch (dtype) {
    case DRUPE_I32: return (float)((const int32_t *)row)[j];
    case DRUPE_BF16: return widen_bf16(((const uint16_t *)row)[j]);
    case DRUPE_F16: return widen_f16(((const uint16_t *)row)[j]);
    case DRUPE_I8: return ((const int8_t *)row)[j];
    case DRUPE_U8: return ((const uint8_t *)row)[j];
    default: return ((const float *)row)[j];
    }
}

static inline void write_element(void *row, int64_t j, drupe_dtype dtype, float value) {
    switch (dtype) {
    case DRUPE_I32: ((int32_t *)row)[j] = round_to_integer(value, INT32_MIN, INT32_MAX); break;
    case DRUPE_BF16: ((uint16_t *)row)[j] = round_to_bf16(value); break;
    case DRUPE_F16: ((uint16_t *)row)[j] = round_to_f16(value); break;
    case DRUPE_I8: ((int8_t *)row)[j] = round_to_integer(value, INT8_MIN, INT8_MAX); break;
    case DRUPE_U8: ((uint8_t *)row)[j] = round_to_integer(value, 0, UINT8_MAX); break;
    default: ((float *)row)[j] = value;
    }
}
