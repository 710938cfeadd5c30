/* What float operators need of math.h, which a freestanding compiler lacks. */

typedef union {
    float value;
    int32_t bits;
} mt_float;

static inline float mt_clampf(float value, float low, float high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

static inline float mt_from_bits(int32_t bits) {
    mt_float number;
    number.bits = bits;
    return number.value;
}

static inline float mt_absf(float value) { return value < 0.0f ? -value : value; }

/* A division that TVM will not turn into a product with the reciprocal, which rounds differently. */
static inline float mt_quotient(float dividend, float divisor) { return dividend / divisor; }

/* Rounds halves away from zero, and saturates well beyond int16. NaN gives 0. */
static inline int32_t mt_round(float value) {
    mt_float number;
    number.value = value;
    if ((number.bits & 0x7FFFFFFF) >= 0x4E000000) { /* 2^29. Comparing floats takes longer. */
        return value > 0.0f ? 1 << 29 : value < 0.0f ? -(1 << 29) : 0;
    }
#if defined(__clang__) && defined(__ARM_FEATURE_MVE)
    number.bits += 1 << 23; /* Doubles it. clang 22 vectorises the sum below with a wrong scale. */
    int32_t halves = (int32_t)number.value;
#else
    int32_t halves = (int32_t)(value + value);
#endif
    return (halves + (halves >= 0)) >> 1;
}

/* These round towards zero, and saturate. NaN gives 0. */

static inline int32_t mt_truncate(float value) {
    return mt_absf(value) < 0x1p31f ? (int32_t)value : value > 0.0f ? INT32_MAX : value < 0.0f ? INT32_MIN : 0;
}

static inline int64_t mt_truncate_wide(float value) {
    return mt_absf(value) < 0x1p63f ? (int64_t)value : value > 0.0f ? INT64_MAX : value < 0.0f ? INT64_MIN : 0;
}

/* exp(x) - 1 for |x| up to ln(2) / 2, by its Taylor series. */
static inline float mt_exp_series(float x) {
    float tail = 1.0f / 120 + x * (1.0f / 720 + x * (1.0f / 5040));
    return x + x * x * (0.5f + x * (1.0f / 6 + x * (1.0f / 24 + x * tail)));
}

static inline float mt_expf(float x) {
    x = mt_clampf(x, -110.0f, 90.0f);
    int32_t power = mt_round(x * 1.44269504f), half = power / 2;
    /* ln(2) comes in two parts, so that the first product is exact. */
    float rest = (x - (float)power * 0.693359375f) + (float)power * 2.12194440e-4f;
    float scaled = (1.0f + mt_exp_series(rest)) * mt_from_bits((half + 127) << 23);
    return scaled * mt_from_bits((power - half + 127) << 23);
}

static inline float mt_expm1f(float x) {
    return mt_absf(x) < 0.34f ? mt_exp_series(x) : mt_expf(x) - 1.0f;
}

static inline float mt_logisticf(float x) { return 1.0f / (1.0f + mt_expf(-x)); }

static inline float mt_tanhf(float x) {
    float excess = mt_expm1f(2.0f * mt_clampf(x, -10.0f, 10.0f));
    return excess / (excess + 2.0f);
}

static inline float mt_floorf(float x) {
    if (!(mt_absf(x) < 0x1p23f)) return x;
    float whole = (float)(int32_t)x;
    return whole > x ? whole - 1.0f : whole;
}

static inline float mt_nearest_evenf(float x) {
    float below = mt_floorf(x), rest = x - below;
    return rest > 0.5f || (rest == 0.5f && (int32_t)below % 2) ? below + 1.0f : below;
}

static inline float mt_logf(float x) {
    if (!(x > 0.0f)) return x == 0.0f ? -mt_from_bits(0x7F800000) : mt_from_bits(0x7FC00000);
    if (x > 3.40282347e38f) return x;
    int32_t lift = x < 1.0e-30f ? 64 : 0;
    mt_float number;
    number.value = lift ? x * 0x1p64f : x;
    int32_t power = (number.bits - 0x3F3504F3) >> 23; /* The rest is within sqrt(2) of 1. */
    number.bits -= power * (1 << 23);
    float z = (number.value - 1.0f) / (number.value + 1.0f), zz = z * z;
    float series = 2.0f + zz * (2.0f / 3 + zz * (2.0f / 5 + zz * (2.0f / 7 + zz * (2.0f / 9))));
    return (float)(power - lift) * 0.693147181f + z * series;
}

static inline float mt_sqrtf(float x) {
#if defined(__ARM_FP) && __ARM_ARCH_PROFILE == 'M'
    __asm__("vsqrt.f32 %0, %0" : "+t"(x));
    return x;
#else
    if (x < 0.0f) return mt_from_bits(0x7FC00000);
    if (x == 0.0f || x > 3.40282347e38f) return x;
    int is_tiny = x < 1.0e-30f;
    mt_float root;
    root.value = x = is_tiny ? x * 0x1p64f : x;
#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
    /* A bit at a time, which takes less than one division in software. It rounds correctly. */
    uint32_t exponent = (uint32_t)root.bits >> 23, digits = 0;
    uint32_t rest = (((uint32_t)root.bits & 0x7FFFFFu) | 0x800000u) << (2 - (exponent & 1));
    for (uint32_t bit = 1u << 24; bit; bit >>= 1, rest <<= 1) {
        if (rest >= 2 * digits + bit) rest -= 2 * digits + bit, digits += bit;
    }
    root.bits = (int32_t)(((exponent + 125) >> 1 << 23) + ((digits + 1) >> 1));
#else
    root.bits = (root.bits >> 1) + 0x1FBD0000; /* Halving the exponent is a guess within 4%. */
    for (int step = 0; step < 3; step++) root.value = 0.5f * (root.value + x / root.value);
#endif
    return is_tiny ? root.value * 0x1p-32f : root.value;
#endif
}

/* A product that the compiler cannot fuse into a following sum. On a Cortex-M4 the fused
 * instruction is the slower one, and whether it is used would hang on the user's flags. */
static inline float mt_product(float left, float right) {
    float product = left * right;
#if defined(__ARM_FP) && __ARM_ARCH_PROFILE == 'M'
    __asm__("" : "+t"(product));
#endif
    return product;
}
