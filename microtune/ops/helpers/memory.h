/* Copies from the start, so the target may overlap the source from below. The accesses are
 * volatile, or the compiler would call memmove, which the library must not need. */
static inline void mt_move_down(void *target, const void *source, int32_t bytes) {
    uint8_t *to = target;
    const uint8_t *from = source;
#if defined(__ARM_FEATURE_UNALIGNED) || defined(__x86_64__)
    typedef uint32_t __attribute__((may_alias, aligned(1))) word;
    for (; bytes >= 8; bytes -= 8, to += 8, from += 8) {
        uint32_t first = ((const volatile word *)from)[0], second = ((const volatile word *)from)[1];
        ((volatile word *)to)[0] = first;
        ((volatile word *)to)[1] = second;
    }
#endif
    while (bytes-- > 0) *to++ = *(const volatile uint8_t *)from++;
}

/* A small C library's memcpy often moves a byte at a time, so this moves words where it can. */
static inline void mt_copy(void *target, const void *source, int32_t bytes) {
#if defined(__ARM_FEATURE_UNALIGNED) && __ARM_ARCH_PROFILE == 'M'
    mt_move_down(target, source, bytes);
#else
    __builtin_memcpy(target, source, (size_t)bytes);
#endif
}

static inline void mt_fill(void *target, int32_t byte, int32_t bytes) {
    __builtin_memset(target, byte, (size_t)bytes);
}

/* The count is even, and the target is aligned to a word. */
static inline void mt_fill16(int16_t *target, int32_t value, int32_t count) {
    typedef uint32_t __attribute__((may_alias)) word;
    for (int32_t i = 0; i < count / 2; i++) ((volatile word *)target)[i] = (uint16_t)value * 0x10001u;
}
