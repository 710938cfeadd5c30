/* Inputs made on the device, and outputs summed up on it, so that a trial sends few bytes.
 * microtune/device/samples.py does the same on the host. Neither needs an FPU. */
#ifndef MT_SAMPLES_H
#define MT_SAMPLES_H

#include <stdint.h>

#include "mt_program.h"

#define MT_DIGEST_WORDS 32

typedef uint32_t __attribute__((may_alias)) mt_word;

static inline uint32_t mt_scramble(uint32_t seed, uint32_t index) {
    uint32_t word = (seed + index) * 0x9E3779B9u;
    word = (word ^ word >> 16) * 0x85EBCA6Bu;
    return word ^ word >> 13;
}

/* Any bytes, or floats whose magnitudes lie between 1/16 and 1. */
static inline void mt_fill_randomly(const mt_buffer *buffer, uint32_t seed, uint32_t with_floats) {
    uint32_t keep = with_floats ? 0x81FFFFFFu : ~0u, add = with_floats ? 123u << 23 : 0;
    uint32_t words = buffer->bytes / 4;
    if ((uintptr_t)buffer->data % 4) words = 0; /* A guard, after a tensor of an odd size. */
    for (uint32_t i = 0; i < words; i++) ((mt_word *)buffer->data)[i] = (mt_scramble(seed, i) & keep) + add;
    for (uint32_t i = 4 * words; i < buffer->bytes; i++) {
        ((uint8_t *)buffer->data)[i] = (uint8_t)(mt_scramble(seed, i / 4) >> 8 * (i % 4));
    }
}

/* Adds floats, with random signs, into a few fixed-point sums. A float whose exponent field is
 * `top` counts as its 24-bit significand. Returns how many were larger, or were not numbers. */
static inline uint32_t mt_digest_floats(const mt_buffer *buffer, uint32_t top, uint32_t *sums) {
    uint32_t outliers = 0;
    for (uint32_t i = 0; i < MT_DIGEST_WORDS; i++) sums[i] = 0;
    for (uint32_t i = 0; i < buffer->bytes / 4; i++) {
        uint32_t bits = ((const mt_word *)buffer->data)[i], exponent = bits >> 23 & 0xFF;
        outliers += exponent > top;
        if (exponent > top || exponent == 0 || top - exponent > 24) continue;
        uint32_t size = ((bits & 0x7FFFFF) | 0x800000) >> (top - exponent);
        sums[i % MT_DIGEST_WORDS] += (bits ^ mt_scramble(0, i)) >> 31 ? 0 - size : size;
    }
    return outliers;
}

#endif
