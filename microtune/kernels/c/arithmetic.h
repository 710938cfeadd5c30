/* Arithmetic for the portable kernels. It has the reference's bits, in fewer instructions. */

/* gcc finds the instruction for one clamp in a function, but not for several. */
static inline int32_t mt_saturate8(int32_t value) {
#if defined(__ARM_FEATURE_SAT) && !defined(__clang__) && __GNUC__ >= 10
    return __builtin_arm_ssat(value, 8);
#elif defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__)
    /* A clamp would take two branches, and these cores wait at each. This one is seldom taken. */
    return __builtin_expect((int8_t)value == value, 1) ? value : (value >> 31) ^ 127;
#else
    return mt_clamp(value, -128, 127);
#endif
}

static inline int32_t mt_saturate16(int32_t value) {
#if defined(__ARM_FEATURE_SAT) && !defined(__clang__) && __GNUC__ >= 10
    return __builtin_arm_ssat(value, 16);
#elif defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__)
    return __builtin_expect((int16_t)value == value, 1) ? value : (value >> 31) ^ 32767;
#else
    return mt_clamp(value, -32768, 32767);
#endif
}

/* gcc would mix loads, stores and arithmetic, though loads are fastest side by side. */
static inline void mt_keep_order(void) {
#if defined(__GNUC__) || defined(__clang__)
    __asm__ volatile("" ::: "memory");
#endif
}

/* Before a shift that rounds halves up, this makes them round away from zero. */
static inline int32_t mt_below_if_negative(int32_t value) { return value + (value >> 31); }

static inline int32_t mt_square(int32_t value) { return value * value; }

/* mt_rescale of a value within 65,025 of zero, by the multiplier upper * 2^16 + lower. `rounding`
 * is the output's zero point and a half, with `right` fraction bits. */
static inline int32_t mt_rescale_narrow(int32_t value, int32_t upper, int32_t lower, int32_t rounding, int32_t right) {
    int32_t high = (value * upper + (1 << 14) + ((value * lower) >> 16)) >> 15;
    return (mt_below_if_negative(high) + rounding) >> right;
}

/* The same for a value within 2^30 of zero, and a whole multiplier. */
static inline int32_t mt_rescale_right(int32_t value, int32_t multiplier, int32_t rounding, int32_t right) {
#if defined(__thumb__) && !defined(__thumb2__)
    int32_t high = mt_multiply_high(value, multiplier);
#else
    int64_t product = (int64_t)(2 * value) * multiplier;
    int32_t high = (int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31);
#endif
    return (mt_below_if_negative(high) + rounding) >> right;
}

/* mt_rescale of a value within 65,535 of zero, with any shift. rescaling.py has the constants. */
static inline int32_t mt_rescale_short(int32_t value, int32_t upper, int32_t lower, int32_t rounding, int32_t less, int32_t right) {
    return (value * upper + ((value * lower) >> 16) + (rounding - ((value >> 31) & less))) >> right;
}

/* Half of mt_multiply_high, rounded down, of two numbers that are not negative. */
static inline int32_t mt_half_product(uint32_t left, uint32_t right) {
#if defined(__thumb__) && !defined(__thumb2__)
    uint32_t left_low = left & 0xFFFF, right_low = right & 0xFFFF;
    uint32_t middle = (left >> 16) * right_low + (right >> 16) * left_low + (left_low * right_low >> 16);
    return (int32_t)((left >> 16) * (right >> 16) + ((middle + (1u << 14)) >> 16));
#else
    return (int32_t)(((uint64_t)left * right + (1u << 30)) >> 32);
#endif
}

/* mt_rescale by 2^-bits, of a value within 2^30 of zero. It halves first, and rounds that too. */
static inline int32_t mt_rescale_by_shift(int32_t value, int32_t bits) {
    return (mt_below_if_negative((value + 1) >> 1) + (1 << (bits - 2))) >> (bits - 1);
}

/* total + x[0] * y[0] + x[1] * y[1]. Each pair starts at a word. */
static inline int32_t mt_dot_pair(const int16_t *x, const int16_t *y, int32_t total) {
#if defined(__ARM_FEATURE_SIMD32) && (defined(__clang__) || __GNUC__ >= 10)
    typedef int32_t __attribute__((may_alias)) mt_pair;
    return __builtin_arm_smlad(*(const mt_pair *)x, *(const mt_pair *)y, total);
#else
    return total + x[0] * y[0] + x[1] * y[1];
#endif
}

/* The same with a 64-bit total. */
static inline int64_t mt_dot_long_pair(const int16_t *x, const int16_t *y, int64_t total) {
#if defined(__ARM_FEATURE_SIMD32) && (defined(__clang__) || __GNUC__ >= 10)
    typedef int32_t __attribute__((may_alias)) mt_pair;
    return __builtin_arm_smlald(*(const mt_pair *)x, *(const mt_pair *)y, total);
#else
    return total + x[0] * y[0] + x[1] * y[1];
#endif
}

/* A sum of up to 2^16 words, with no carries. Their upper halves say how often it has wrapped. */
typedef struct {
    uint32_t wrapped;
    int32_t uppers;
} mt_split_sum;

static inline mt_split_sum mt_add_split(mt_split_sum sum, int32_t value) {
    sum.wrapped += (uint32_t)value, sum.uppers += value >> 16;
    return sum;
}

static inline int64_t mt_joined_sum(mt_split_sum sum) {
    return (int64_t)sum.uppers * 65536 + (uint32_t)(sum.wrapped - ((uint32_t)sum.uppers << 16));
}

static inline int32_t mt_sum_bytes(const int8_t *x, int32_t count) {
    int32_t total = 0;
    for (const int8_t *end = x + count / 8 * 8; x != end; x += 8) {
        total += x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7];
    }
    for (int32_t i = 0; i < count % 8; i++) total += x[i];
    return total;
}

static inline float mt_sum_floats(const float *x, int32_t count) {
    float total = 0.0f;
    for (const float *end = x + count / 8 * 8; x != end; x += 8) {
        total += ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
    }
    for (int32_t i = 0; i < count % 8; i++) total += x[i];
    return total;
}

/* If the second is NaN, so is the result. */
static inline float mt_larger(float x, float y) { return x > y ? x : y; }
static inline float mt_smaller(float x, float y) { return x < y ? x : y; }

/* The larger of each of four signed bytes. Where two signs are alike, the other bits decide. */
static inline uint32_t mt_larger_bytes(uint32_t x, uint32_t y) {
    const uint32_t signs = 0x80808080u, unlike = x ^ y, by_rest = (x | signs) - (y & ~signs);
    const uint32_t x_wins = (by_rest ^ (unlike & (by_rest ^ y))) & signs;
    return y ^ (unlike & (2 * x_wins - (x_wins >> 7)));
}
