/* Float functions of 2^t, with no branches. With t = k + r, the whole part k goes straight into
 * an exponent, and r is within a half of zero. The coefficients are minimax fits. */

typedef struct {
    float power, rest; /* 2^k and r. */
} mt_split;

/* Beyond the limit, which is positive, a float becomes the limit. NaN stays. */
static inline float mt_within(float x, float limit) {
    mt_float number, edge;
    number.value = x, edge.value = limit;
    uint32_t bits = (uint32_t)number.bits, top = (uint32_t)edge.bits;
    uint32_t limited = (bits & 0x80000000u) | top;
    return mt_from_bits((int32_t)(2 * bits - 2 * top <= 0xFF000000u - 2 * top ? limited : bits));
}

/* For t within 127 of zero. The power of -127 is 0. */
static inline mt_split mt_split_power(float t) {
    mt_float sum;
    mt_split parts;
    sum.value = t + (0x1.8p23f + 127); /* Its last bit is worth 1, so this rounds t. */
    parts.power = mt_from_bits(mt_shift_left(sum.bits, 23));
    parts.rest = t - (float)(int32_t)((uint32_t)sum.bits - 0x4B40007Fu);
    return parts;
}

/* The number c for which 2^r = (c + r) / (c - r), within 2e-9. */
static inline float mt_power_pivot(float r) {
    float rr = r * r;
    return 2.88539009f + mt_product(rr, 0.115524161f - mt_product(rr, 0.000921117438f));
}

/* 1 / (1 + 2^t) */
static inline float mt_falling_share(float t) {
    mt_split parts = mt_split_power(t);
    float pivot = mt_power_pivot(parts.rest), below = pivot - parts.rest;
    return below / (below + mt_product(parts.power, pivot + parts.rest));
}

static inline float mt_quick_logistic(float x) {
    return mt_falling_share(mt_product(mt_within(x, 88.0f), -1.44269504f));
}

/* (2^t - 1) / (2^t + 1), arranged so that nothing cancels near zero. */
static inline float mt_quick_tanh(float x) {
    mt_split parts = mt_split_power(mt_product(mt_within(x, 16.0f), 2.88539008f));
    float pivot = mt_power_pivot(parts.rest), less = parts.power - 1.0f, more = parts.power + 1.0f;
    float above = mt_product(less, pivot) + mt_product(more, parts.rest);
    return above / (mt_product(more, pivot) + mt_product(less, parts.rest));
}

static inline float mt_quick_gelu_tanh(float x) {
    return x * mt_quick_logistic(x * (1.59576912f + mt_product(0.0713548163f * x, x)));
}

/* total + (x * y >> 32) */
static inline int32_t mt_add_high(int32_t total, int32_t x, int32_t y) {
#if defined(__ARM_FEATURE_DSP) && defined(__GNUC__)
    __asm__("smmla %0, %1, %2, %3" : "=r"(total) : "r"(x), "r"(y), "r"(total));
    return total;
#elif defined(__thumb__) && !defined(__thumb2__)
    return total + (mt_multiply_high(x, y) >> 1);
#else
    return total + (int32_t)((int64_t)x * y >> 32);
#endif
}

/* 2^-t, within 4e-7 of itself, from integers. With t in fixed point, the bits of 1 less those of t
 * are right where t is whole, and a polynomial in its fraction mends the rest.
 * The result is 0 from t = 127 up, and infinite from -128 down. */
static inline float mt_half_to_the(float t) {
    mt_float number;
#if defined(__ARM_FP) && defined(__GNUC__) && __ARM_ARCH_PROFILE == 'M'
    /* C has no conversion that saturates. */
    __asm__("vcvt.s32.f32 %0, %0, #23" : "+t"(t));
    number.value = t;
    int32_t fixed;
    __asm__("ssat %0, #31, %1" : "=r"(fixed) : "r"(number.bits));
#else
    number.value = t;
    const int32_t is_within = (number.bits & INT32_MAX) < 0x43000000; /* 128 */
    const int32_t fixed = is_within ? (int32_t)(t * 0x1p23f) : (number.bits >> 31) ^ ((1 << 30) - 1);
#endif
    const int32_t fraction = (int32_t)((uint32_t)fixed << 9 >> 1);
    int32_t sum = mt_add_high(-2471161, 507290, fraction);
    sum = mt_add_high(7421885, sum, fraction);
    sum = mt_add_high(-16118216, sum, fraction);
    sum = mt_add_high(6480829, sum, fraction);
    const int32_t bits = 0x3F800000 - mt_add_high(fixed, sum, fraction);
    return mt_from_bits(bits & ~(bits >> 31));
}

/* The normal distribution, as the logistic function of a polynomial. It is within 7e-8. */
static inline float mt_quick_gelu(float x) {
    float xx = x * x, sum = 3.85623455e-7f - mt_product(xx, 5.22072129e-9f);
    sum = mt_product(xx, sum) - 1.14639831e-5f;
    sum = mt_product(xx, sum) + 1.59498437e-4f;
    sum = mt_product(xx, sum) + 9.50872984e-5f;
    /* The last two terms need not wait for the others. Both parts fall as x grows, so no NaN. */
    sum = mt_product(xx * xx, sum) - (2.302208f + mt_product(xx, 0.104837507f));
#if defined(__x86_64__) || defined(__aarch64__) || defined(__ARM_FEATURE_MVE)
    return x * mt_falling_share(mt_within(x * sum, 127.0f));
#else
    return x / (1.0f + mt_half_to_the(-x * sum));
#endif
}

/* 2^-t for t from 0, within 4e-7. A compiler can make vectors of the form that is all in floats. */
static inline float mt_quick_decay(float t) {
#if defined(__x86_64__) || defined(__aarch64__) || defined(__ARM_FEATURE_MVE)
    mt_split parts = mt_split_power(mt_within(-t, 127.0f));
    float r = parts.rest, rr = r * r;
    float odd = 0.693146978f + mt_product(rr, 0.0555073376f + mt_product(rr, 0.00132647423f));
    float even = 1.0f + mt_product(rr, 0.24022242f + mt_product(rr, 0.00967151798f));
    return mt_product(parts.power, even + mt_product(r, odd));
#else
    return mt_half_to_the(t);
#endif
}
