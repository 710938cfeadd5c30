/* From float to int8 with no division. quantize.py says why these are exact. */

/* upper + lower is 1 / scale. `rounding` is twice the zero point, and 1. */
static inline int32_t mt_quantize_fused(float x, float scale, float upper, float lower, int32_t rounding) {
#if defined(__ARM_FEATURE_FMA) && defined(__ARM_FP) && defined(__GNUC__) && __ARM_ARCH_PROFILE == 'M'
    mt_float halves;
    halves.value = x * lower;
    /* C has no way to insist on the fused sum, or on a conversion that saturates. */
    __asm__("vfma.f32 %0, %1, %2" : "+t"(halves.value) : "t"(x), "t"(upper));
    __asm__("vcvt.s16.f32 %0, %0, #1" : "+t"(halves.value));
    (void)scale;
    return (mt_below_if_negative(halves.bits) + rounding) >> 1;
#else
    (void)upper, (void)lower;
    return mt_round(x / scale) + (rounding >> 1);
#endif
}

/* Magnitudes are in the same order as their bits. The guess is the result, or one below it. */
static inline int32_t mt_quantize_by_steps(float x, int32_t top, int32_t reciprocal, const int32_t *steps) {
    mt_float number;
    number.value = x;
    int32_t magnitude = number.bits & INT32_MAX, sign = number.bits >> 31;
    magnitude &= (magnitude - 0x7F800001) >> 31; /* NaN gives 0. */
    int32_t right = mt_clamp(top - (magnitude >> 23), 0, 16);
    int32_t guess = ((((magnitude >> 8 & 0x7FFF) | 0x8000) >> right) * reciprocal) >> 21;
    guess = guess > 254 ? 254 : guess;
    return ((guess + (magnitude >= steps[guess])) ^ sign) - sign;
}
