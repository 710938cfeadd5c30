/* Functions of int16 values, interpolated in tables. */

/* TE can name a table's first element, but not its address. */
#define mt_address(element) (&(element))

/* The table has 513 entries, 128 apart. The value is clamped to int16 first. */
static inline int32_t mt_interpolate(int32_t value, const int16_t *table) {
    value = mt_clamp(value, INT16_MIN, INT16_MAX);
    const int16_t *entry = table + 256 + (value >> 7);
    return entry[0] + (((entry[1] - entry[0]) * (value & 127) + 64) >> 7);
}

/* The table holds the logistic function at steps of 1/24, and `bits` of the value fall between. */
static inline int32_t mt_sigmoid_of_magnitude(int32_t value, int32_t bits, const uint16_t *table) {
    int32_t magnitude = value < 0 ? -value : value, index = magnitude >> bits;
    if (index >= 255) return bits == 8 ? 0xFFFF << 8 : 0x7FFF << 10;
    int32_t fraction = magnitude & ((1 << bits) - 1);
    return (table[index] << bits) + fraction * (table[index + 1] - table[index]);
}

/* These take 3 * 4096 for 1, and give 15 fraction bits. */

static inline int32_t mt_logistic16(int32_t value, const uint16_t *table) {
    int32_t upper = mt_sigmoid_of_magnitude(value, 9, table);
    return ((value >= 0 ? upper : (1 << 25) - 1 - upper) + (1 << 9)) >> 10;
}

static inline int32_t mt_tanh16(int32_t value, const uint16_t *table) {
    int32_t upper = mt_sigmoid_of_magnitude(value, 8, table) - (1 << 23);
    return ((value >= 0 ? upper : -1 - upper) + (1 << 7)) >> 8;
}
