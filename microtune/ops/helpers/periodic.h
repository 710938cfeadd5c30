/* Remainders, sines and cosines. Each reduces its argument exactly, however large that is. */

/* x - y * floor(x / y) */
static inline float mt_floored_remainder(float x, float y) {
    float rest = mt_absf(x), unit = mt_absf(y), step = unit;
    if (!(unit > 0.0f && rest <= 3.40282347e38f)) return mt_from_bits(0x7FC00000);
    while (step + step <= rest) step += step;
    for (; rest >= unit; step *= 0.5f) rest -= rest >= step ? step : 0.0f;
    if (rest > 0.0f && (x < 0.0f) != (y < 0.0f)) rest = unit - rest;
    return y < 0.0f ? -rest : rest;
}

/* floor(x / y). A quotient that was rounded up to a whole number shows in a large remainder. */
static inline float mt_floored_quotient(float x, float y) {
    float quotient = x / y, whole = mt_floorf(quotient);
    if (whole != quotient || !(mt_absf(whole) < 0x1p23f)) return whole;
    return mt_floored_remainder(x, y) / y > 0.5f ? whole - 1.0f : whole;
}

/* For |x| up to pi / 2, by its Taylor series. */
static inline float mt_sine_series(float x) {
    float xx = x * x, tail = 1.0f / 5040 - xx * (1.0f / 362880 - xx * (1.0f / 39916800));
    return x - x * xx * (1.0f / 6 - xx * (1.0f / 120 - xx * tail));
}

/* The sine of x plus a number of quarter turns. The turns in x are its 24 digits times the bits of
 * 1 / (2 pi) that its exponent brings just below the point. */
static inline float mt_turned_sine(float x, uint32_t quarters) {
    static const uint32_t per_radian[] = {
        0, 0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410};
    mt_float number;
    number.value = x;
    int32_t exponent = number.bits >> 23 & 0xFF, first = exponent < 86 ? 0 : exponent - 86;
    if (exponent == 0xFF) return x - x;
    const uint32_t *words = per_radian + first / 32;
    uint64_t window = ((uint64_t)words[0] << 32 | words[1]) << first % 32;
    window |= (uint64_t)words[2] >> (32 - first % 32);
    uint32_t turns = (uint32_t)(window * (uint32_t)((number.bits & 0x7FFFFF) | 0x800000) >> 32);
    turns = (x < 0.0f ? 0u - turns : turns) + (quarters << 30);
    if (turns + (1u << 30) > 1u << 31) turns = (1u << 31) - turns;
    return mt_sine_series((float)(int32_t)turns * (6.28318531f * 0x1p-32f));
}

static inline float mt_sinf(float x) { return mt_absf(x) < 1.5f ? mt_sine_series(x) : mt_turned_sine(x, 0); }

static inline float mt_cosf(float x) { return mt_turned_sine(x, 1); }
