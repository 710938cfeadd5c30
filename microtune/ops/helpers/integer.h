/* Fixed-point arithmetic that rounds exactly as TFLite Micro's reference kernels do. */

static inline int32_t mt_clamp(int32_t value, int32_t low, int32_t high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

static inline int32_t mt_index(int64_t index, int32_t last) {
    return index < 0 ? 0 : index > last ? last : (int32_t)index;
}

static inline int32_t mt_shift_left(int32_t value, int32_t bits) {
    return (int32_t)((uint32_t)value << bits);
}

/* Divides by a power of two, rounding halves away from zero. */
static inline int32_t mt_shift_rounding(int32_t value, int32_t bits) {
    int32_t mask = (int32_t)((1u << bits) - 1);
    return (value >> bits) + ((value & mask) > (mask >> 1) + (value < 0));
}

/* The product of two numbers with 31 fraction bits. They must not both be -1. */
static inline int32_t mt_multiply_high(int32_t left, int32_t right) {
#if defined(__thumb__) && !defined(__thumb2__)
    /* With no long multiply, the compiler would call a routine for all 64 bits by 64. */
    int32_t left_low = left & 0xFFFF, right_low = right & 0xFFFF;
    int32_t first = (left >> 16) * right_low + (int32_t)((uint32_t)left_low * (uint32_t)right_low >> 16);
    int32_t second = (right >> 16) * left_low + (first & 0xFFFF) + (1 << 14);
    return (int32_t)(2u * (uint32_t)((left >> 16) * (right >> 16) + (first >> 16)) + (uint32_t)(second >> 15));
#else
    return (int32_t)(((int64_t)left * right + (1 << 30)) >> 31);
#endif
}

/* value * multiplier * 2^(shift - 31) */
static inline int32_t mt_rescale(int32_t value, int32_t multiplier, int32_t shift) {
    int32_t left = shift > 0 ? shift : 0;
    return mt_shift_rounding(mt_multiply_high(mt_shift_left(value, left), multiplier), left - shift);
}

/* The same for a 64-bit sum, with only the multiplier's upper half. */
static inline int32_t mt_rescale_wide(int64_t value, int32_t multiplier, int32_t shift) {
    int32_t upper = multiplier < 0x7FFF0000 ? (multiplier + 0x8000) >> 16 : 0x7FFF;
    return (int32_t)((value * upper + ((int64_t)1 << (14 - shift))) >> (15 - shift));
}

/* Rounds halves away from zero. The count is positive. */
static inline int32_t mt_average(int32_t sum, int32_t count) {
    return (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
}
