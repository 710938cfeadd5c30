/* Copies from the start, so the target may overlap the source from below. The accesses are
 * volatile, or the compiler would call memmove, which the library must not need. */
static inline void mt_move_down(void *target, const void *source, int32_t bytes) {
    uint8_t *to = target;
    const uint8_t *from = source;
#if defined(__ARM_FEATURE_MVE) && defined(__GNUC__)
    for (; bytes >= 16; bytes -= 16) {
        __asm__ volatile("vldrb.u8 q0, [%1], #16\n\tvstrb.8 q0, [%0], #16" : "+r"(to), "+r"(from) : : "q0", "memory");
    }
#endif
#if defined(__ARM_FEATURE_UNALIGNED) || defined(__x86_64__)
    typedef uint32_t __attribute__((may_alias, aligned(1))) mt_word;
    const uintptr_t places = 0;
#else
    typedef uint32_t __attribute__((may_alias)) mt_word;
    const uintptr_t places = (uintptr_t)to | (uintptr_t)from;
#endif
    typedef uint16_t __attribute__((may_alias)) mt_half;
    if (places % 4 == 0) {
        for (; bytes >= 16; bytes -= 16, to += 16, from += 16) {
            const volatile mt_word *in = (const volatile mt_word *)from;
            volatile mt_word *out = (volatile mt_word *)to;
            uint32_t first = in[0], second = in[1], third = in[2], fourth = in[3];
            out[0] = first, out[1] = second, out[2] = third, out[3] = fourth;
        }
        for (; bytes >= 4; bytes -= 4, to += 4, from += 4) *(volatile mt_word *)to = *(const volatile mt_word *)from;
    } else if (places % 2 == 0) {
        for (; bytes >= 2; bytes -= 2, to += 2, from += 2) *(volatile mt_half *)to = *(const volatile mt_half *)from;
    }
    while (bytes-- > 0) *to++ = *(const volatile uint8_t *)from++;
}

/* A small C library's memcpy often moves a byte at a time, so this moves words where it can. */
static inline void mt_copy(void *target, const void *source, int32_t bytes) {
#if defined(__ARM_FEATURE_UNALIGNED) && __ARM_ARCH_PROFILE == 'M'
    mt_move_down(target, source, bytes);
#elif defined(__thumb__) || defined(__riscv)
    if (((uintptr_t)target | (uintptr_t)source) % 4 == 0 && bytes < 64) mt_move_down(target, source, bytes);
    else MT_MEMCPY(target, source, (size_t)bytes);
#else
    MT_MEMCPY(target, source, (size_t)bytes);
#endif
}

static inline void mt_copy_if_apart(void *target, const void *source, int32_t bytes) {
    if (target != source) mt_copy(target, source, bytes);
}

static inline void mt_fill(void *target, int32_t byte, int32_t bytes) {
    MT_MEMSET(target, byte, (size_t)bytes);
}

/* Fills with a word whose elements are all alike. The target starts at one of those. */
static inline void mt_fill_with(void *target, int32_t word, int32_t bytes) {
    typedef int32_t __attribute__((may_alias)) mt_word;
    volatile uint8_t *to = target;
    for (; bytes > 0 && (uintptr_t)to % 4; bytes--, to++) *to = (uint8_t)(word >> 8 * ((uintptr_t)to % 4));
    for (; bytes >= 16; bytes -= 16, to += 16) {
        volatile mt_word *out = (volatile mt_word *)to;
        out[0] = word, out[1] = word, out[2] = word, out[3] = word;
    }
    for (; bytes >= 4; bytes -= 4, to += 4) *(volatile mt_word *)to = word;
    for (; bytes > 0; bytes--, word >>= 8) *to++ = (uint8_t)word;
}

/* The count is even, and the target is aligned to a word. */
static inline void mt_fill16(int16_t *target, int32_t value, int32_t count) {
    typedef uint32_t __attribute__((may_alias)) mt_word;
    for (int32_t i = 0; i < count / 2; i++) ((volatile mt_word *)target)[i] = (uint16_t)value * 0x10001u;
}
