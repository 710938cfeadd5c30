/* Reciprocals, roots and logarithms in fixed point, with TFLite Micro's bits.
 * Qn stands for an int32 with n integer bits and 31 - n fraction bits. */

static inline int32_t mt_leading_zeros(int32_t value) {
#if defined(__GNUC__) || defined(__clang__)
    return value ? __builtin_clz((uint32_t)value) : 32;
#else
    int32_t zeros = 32;
    for (uint32_t rest = (uint32_t)value; rest; rest >>= 1) zeros--;
    return zeros;
#endif
}

static inline int32_t mt_shift_saturating(int32_t value, int32_t bits) {
    int32_t limit = INT32_MAX >> bits;
    return value > limit ? INT32_MAX : value < -limit ? INT32_MIN : mt_shift_left(value, bits);
}

/* 1 / (1 + x) for x from 0 to 1, in Q0: three of Newton's steps from 48/17 - 32/17 d. */
static inline int32_t mt_reciprocal_of_one_plus(int32_t x) {
    int32_t half = (int32_t)(((int64_t)x + INT32_MAX + 1) >> 1);
    int32_t guess = 1515870810 + mt_multiply_high(half, -1010580540);
    for (int step = 0; step < 3; step++) {
        int32_t error = (1 << 29) - mt_multiply_high(half, guess);
        guess += mt_shift_saturating(mt_multiply_high(guess, error), 2);
    }
    return mt_shift_saturating(guess, 1);
}

/* The reciprocal of a positive value that has been shifted to lie between 1 and 2. */
static inline int32_t mt_reciprocal(int32_t value) {
    return mt_reciprocal_of_one_plus(mt_shift_left(value, mt_leading_zeros(value)) & INT32_MAX);
}

/* A right shift too long for mt_shift_rounding leaves nothing. */
static inline int32_t mt_shift_far(int32_t value, int32_t bits) {
    return bits > 31 ? 0 : mt_shift_rounding(value, bits);
}

/* dividend / divisor, rescaled. Division by zero saturates. */
static inline int32_t mt_divide(int32_t dividend, int32_t divisor, int32_t multiplier, int32_t shift) {
    if (divisor == 0) return mt_clamp(dividend, -1, 1) * 65536;
    if (divisor < 0) dividend = -dividend, divisor = -divisor;
    int32_t headroom = mt_leading_zeros(dividend < 0 ? ~dividend : dividend) - 1;
    int32_t quotient = mt_multiply_high(mt_shift_left(dividend, headroom), mt_reciprocal(divisor));
    int32_t right = 31 - mt_leading_zeros(divisor) + headroom - shift;
    return mt_shift_far(mt_multiply_high(quotient, multiplier), right < 0 ? 0 : right);
}

typedef struct {
    int32_t multiplier, shift; /* As for mt_rescale. */
} mt_scaling;

/* 1 / sqrt(square). The shift is never positive. */
static inline mt_scaling mt_inverse_root(int32_t square) {
    mt_scaling root = {INT32_MAX, 0};
    if (square <= 1) return root;
    int32_t right = 11;
    for (; square >= 1 << 29; square /= 4) right++;
    for (; square < 1 << 27; square *= 4) right--;
    int32_t half = mt_shift_rounding(square >> 1, 1), guess = 1 << 28; /* Q3 */
    for (int step = 0; step < 5; step++) {
        int32_t cube = mt_multiply_high(mt_multiply_high(guess, guess), guess);
        int32_t excess = mt_multiply_high(half, mt_shift_saturating(cube, 6));
        guess = mt_shift_saturating(mt_multiply_high(3 << 27, guess) - excess, 3);
    }
    guess = mt_multiply_high(guess, 1518500250); /* sqrt(1/2) */
    root.multiplier = right < 0 ? mt_shift_left(guess, -right) : guess;
    root.shift = right < 0 ? 0 : -right;
    return root;
}

/* value * 2^shift / sqrt(square) */
static inline int32_t mt_divide_by_root(int32_t value, int32_t square, int32_t shift) {
    const mt_scaling root = mt_inverse_root(square);
    return mt_rescale(value, root.multiplier, shift + root.shift);
}

/* The natural logarithm, in Q5, of a Q12 value of at least 1. The value is split into a power of
 * sqrt(2) and a rest near 2^(-1/4), whose logarithm is a ratio of two polynomials. */
static inline int32_t mt_logarithm(int32_t value) {
    const int32_t root_half = 1518500250, centre = 1805811301, quarter = 1 << 23;
    int32_t zeros = mt_leading_zeros(value);
    int32_t spare = mt_leading_zeros(mt_multiply_high(value, root_half)) - 1;
    int32_t odd = mt_shift_saturating(mt_multiply_high(value << (zeros - 1), root_half), 1);
    int32_t even = mt_shift_saturating(value, spare);
    int32_t odd_power = (12 - zeros) * 4 * quarter + quarter;
    int32_t even_power = (12 - spare) * 4 * quarter - quarter;
    int32_t rest = odd < even ? odd : even;
    int32_t power = odd_power > even_power ? odd_power : even_power; /* Q6 */

    int32_t mean = (int32_t)(((int64_t)rest + centre + 1) >> 1), gap = 2 * (rest - centre);
    int32_t square = mt_multiply_high(gap, gap);
    int32_t cubic = mt_multiply_high(mt_multiply_high(gap, square), 117049297);
    int32_t above = mt_shift_rounding(mt_multiply_high(gap, rest) + cubic, 6);
    int32_t slope = 1057819769 + gap + mt_multiply_high(127690142, square);
    int32_t below = mt_multiply_high(mean, slope) + mt_multiply_high(638450708, gap);
    int32_t ratio = mt_multiply_high(above, mt_reciprocal_of_one_plus(below));
    return mt_shift_saturating(mt_multiply_high(power, 1488522236 /* ln 2 */) + ratio, 1);
}
