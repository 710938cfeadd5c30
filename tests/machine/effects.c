/* Finds what an instruction reads and writes, by running it on states that differ in one place.
 * The test defines PLACES, masks of a state's words, and `run_on`, which loads and stores a state. */

enum { INDEX = 4, POINTER, FLAGS, LANE_FLAGS, FLOAT_FLAGS, MEMORY = 25, WORDS = 32, TRIALS = 24 };

static uint32_t state[WORDS + 16], seed; /* VST4 writes past the words that are watched. */

static uint32_t random_word(void) {
    seed ^= seed << 13, seed ^= seed >> 17, seed ^= seed << 5;
    return seed;
}

static uint32_t random_value(int word) {
    const uint32_t bits = random_word();
    if (word == INDEX) return bits & 1;
    if (word == POINTER) return (uint32_t)(uintptr_t)&state[MEMORY + (bits & 1)];
    if (word == FLAGS || word == FLOAT_FLAGS) return bits & 0xF0000000;
    if (word == LANE_FLAGS) return bits & 0x000F0000;
    /* Half are small, so that shifts and saturation leave something. */
    return bits & 1 ? random_word() : (uint32_t)((int32_t)bits >> 27);
}

/* Runs it with new values in the words of a mask. Returns those that then differ from `other`. */
static uint32_t run(void (*instruction)(void), const uint32_t *start, uint32_t mask, const uint32_t *other) {
    uint32_t differences = 0;
    for (int i = 0; i < WORDS; i++) state[i] = mask >> i & 1 ? random_value(i) : start[i];
    run_on(state, instruction);
    state[FLAGS] &= 0xF0000000, state[LANE_FLAGS] &= 0x000F0000, state[FLOAT_FLAGS] &= 0xF0000000;
    for (int i = 0; i < WORDS; i++) differences |= (uint32_t)(state[i] != other[i]) << i;
    return differences;
}

/* Gives the words that it ever changed, and then for each place, the words that depended on it. */
static void observe(void (*instruction)(void), uint32_t *masks) {
    uint32_t start[WORDS], end[WORDS];
    seed = 2463534242u;
    for (int place = 0; place <= PLACE_COUNT; place++) masks[place] = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        for (int i = 0; i < WORDS; i++) start[i] = random_value(i);
        masks[0] |= run(instruction, start, 0, start);
        for (int i = 0; i < WORDS; i++) end[i] = state[i];
        for (int place = 0; place < PLACE_COUNT; place++) {
            masks[1 + place] |= run(instruction, start, PLACES[place], end);
        }
    }
}
