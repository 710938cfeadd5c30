/* Arithmetic on eight channels at once, for AVX2, for NEON, and in plain C for any other CPU.
 * All three read the same tables, so a library builds anywhere and gives the same integers.
 *
 * mt_dot adds to each channel's sum the products of four inputs with its four weights. Where the
 * instruction for that wants unsigned inputs, they are raised by MT_INPUT_OFFSET, and the caller
 * takes that out again with the bias. */

#if defined(__AVX2__)
#include <immintrin.h>

typedef __m256i mt_ints;
typedef __m256 mt_floats;

static inline mt_ints mt_load_ints(const int32_t *at) { return _mm256_loadu_si256((const __m256i *)at); }
static inline mt_ints mt_add_ints(mt_ints a, mt_ints b) { return _mm256_add_epi32(a, b); }
static inline mt_ints mt_shift_ints(mt_ints values, int bits) { return _mm256_srai_epi32(values, bits); }

static inline mt_ints mt_add_long_products(mt_ints sums, const int8_t *inputs, mt_ints factors) {
    return _mm256_add_epi32(sums, _mm256_mullo_epi32(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)inputs)), factors));
}

/* The weights are int16 values, each with a zero above it. */
static inline mt_ints mt_add_products(mt_ints sums, const int8_t *inputs, mt_ints weights) {
    mt_ints widened = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)inputs));
    return _mm256_add_epi32(sums, _mm256_madd_epi16(widened, weights));
}

static inline __m256i mt_spread_word(const int8_t *at) {
    int32_t word;
    __builtin_memcpy(&word, at, 4);
    return _mm256_set1_epi32(word);
}

#if defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__))
#define MT_INPUT_OFFSET 128
typedef __m256i mt_weights, mt_inputs;
/* With any other type than the instruction's own, gcc 12 copies each sum twice for each product. */
typedef int32_t mt_sums __attribute__((vector_size(32)));

static inline mt_sums mt_no_sums(void) { return (mt_sums){0}; }
static inline mt_weights mt_load_weights(const int8_t *at) { return _mm256_loadu_si256((const __m256i *)at); }
static inline mt_inputs mt_load_inputs(const int8_t *at) { return _mm256_xor_si256(mt_spread_word(at), _mm256_set1_epi8(-128)); }
static inline mt_ints mt_totals(mt_sums sums) { return (mt_ints)sums; }

static inline mt_sums mt_dot(mt_sums sums, mt_inputs inputs, mt_weights weights) {
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
    return (mt_sums)_mm256_dpbusd_epi32((mt_ints)sums, inputs, weights);
#else
    return (mt_sums)_mm256_dpbusd_avx_epi32((mt_ints)sums, inputs, weights);
#endif
}
#else
#define MT_INPUT_OFFSET 0
typedef __m256i mt_sums;
typedef struct {
    __m256i even, odd; /* Every other byte, as int16. */
} mt_weights, mt_inputs;

static inline mt_weights mt_split_bytes(__m256i bytes) {
    return (mt_weights){_mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8), _mm256_srai_epi16(bytes, 8)};
}

static inline mt_sums mt_no_sums(void) { return _mm256_setzero_si256(); }
static inline mt_weights mt_load_weights(const int8_t *at) { return mt_split_bytes(_mm256_loadu_si256((const __m256i *)at)); }
static inline mt_inputs mt_load_inputs(const int8_t *at) { return mt_split_bytes(mt_spread_word(at)); }
static inline mt_ints mt_totals(mt_sums sums) { return sums; }

static inline mt_sums mt_dot(mt_sums sums, mt_inputs inputs, mt_weights weights) {
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(inputs.even, weights.even));
    return _mm256_add_epi32(sums, _mm256_madd_epi16(inputs.odd, weights.odd));
}
#endif

/* mt_rescale. `scaling` has a row of multipliers, one of left shifts and one of right shifts.
 * Unless `is_signed`, the caller clamps negative results away, so they need only stay at most 0. */
static inline mt_ints mt_rescale_ints(mt_ints values, const int32_t *scaling, int32_t row, int shifts_left, int is_signed) {
    mt_ints multipliers = mt_load_ints(scaling), right = mt_load_ints(scaling + 2 * row);
    mt_ints half = _mm256_set1_epi64x(1 << 30), one = _mm256_set1_epi32(1);
    if (shifts_left) values = _mm256_sllv_epi32(values, mt_load_ints(scaling + row));
    mt_ints even = _mm256_add_epi64(_mm256_mul_epi32(values, multipliers), half);
    mt_ints odd = _mm256_mul_epi32(_mm256_srli_epi64(values, 32), _mm256_srli_epi64(multipliers, 32));
    odd = _mm256_slli_epi64(_mm256_add_epi64(odd, half), 1);
    mt_ints high = _mm256_blend_epi32(_mm256_srli_epi64(even, 31), odd, 0xAA);
    mt_ints nudge = _mm256_srli_epi32(_mm256_sllv_epi32(one, right), 1);
    if (!is_signed) return _mm256_srlv_epi32(_mm256_add_epi32(_mm256_max_epi32(high, _mm256_setzero_si256()), nudge), right);
    /* Rounding the magnitude rounds halves away from zero. */
    return _mm256_sign_epi32(_mm256_srlv_epi32(_mm256_add_epi32(_mm256_abs_epi32(high), nudge), right), high);
}

static inline void mt_store_bytes(int8_t *at, mt_ints values, int16_t zero_point, int8_t low, int8_t high) {
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    halves = _mm_adds_epi16(halves, _mm_set1_epi16(zero_point));
    __m128i bytes = _mm_max_epi8(_mm_packs_epi16(halves, halves), _mm_set1_epi8(low));
    _mm_storel_epi64((__m128i *)at, _mm_min_epi8(bytes, _mm_set1_epi8(high)));
}

static inline mt_floats mt_load_floats(const float *at) { return _mm256_loadu_ps(at); }
static inline mt_floats mt_spread_float(const float *at) { return _mm256_set1_ps(*at); }

static inline mt_floats mt_multiply_add(mt_floats sums, mt_floats inputs, mt_floats weights) {
#ifdef __FMA__
    return _mm256_fmadd_ps(inputs, weights, sums);
#else
    return _mm256_add_ps(sums, _mm256_mul_ps(inputs, weights));
#endif
}

static inline void mt_store_floats(float *at, mt_floats values, float low, float high) {
    _mm256_storeu_ps(at, _mm256_min_ps(_mm256_set1_ps(high), _mm256_max_ps(_mm256_set1_ps(low), values)));
}

#elif defined(__aarch64__) && defined(__ARM_NEON)
#include <arm_neon.h>

#define MT_INPUT_OFFSET 0
typedef struct {
    int32x4_t low, high;
} mt_ints;
typedef struct {
    float32x4_t low, high;
} mt_floats;

static inline mt_ints mt_load_ints(const int32_t *at) { return (mt_ints){vld1q_s32(at), vld1q_s32(at + 4)}; }
static inline mt_ints mt_add_ints(mt_ints a, mt_ints b) { return (mt_ints){vaddq_s32(a.low, b.low), vaddq_s32(a.high, b.high)}; }
static inline mt_ints mt_shift_ints(mt_ints values, int bits) { return (mt_ints){values.low >> bits, values.high >> bits}; }

static inline mt_ints mt_add_long_products(mt_ints sums, const int8_t *inputs, mt_ints factors) {
    int16x8_t widened = vmovl_s8(vld1_s8(inputs));
    return (mt_ints){vmlaq_s32(sums.low, vmovl_s16(vget_low_s16(widened)), factors.low), vmlaq_s32(sums.high, vmovl_high_s16(widened), factors.high)};
}

static inline mt_ints mt_add_products(mt_ints sums, const int8_t *inputs, mt_ints weights) {
    int16x8_t widened = vmovl_s8(vld1_s8(inputs)), narrowed = vmovn_high_s32(vmovn_s32(weights.low), weights.high);
    return (mt_ints){vmlal_s16(sums.low, vget_low_s16(widened), vget_low_s16(narrowed)), vmlal_high_s16(sums.high, widened, narrowed)};
}

static inline int32_t mt_load_word(const int8_t *at) {
    int32_t word;
    __builtin_memcpy(&word, at, 4);
    return word;
}

#ifdef __ARM_FEATURE_DOTPROD
typedef mt_ints mt_sums;
typedef struct {
    int8x16_t low, high;
} mt_weights;
typedef int8x16_t mt_inputs;

static inline mt_weights mt_load_weights(const int8_t *at) { return (mt_weights){vld1q_s8(at), vld1q_s8(at + 16)}; }
static inline mt_inputs mt_load_inputs(const int8_t *at) { return vreinterpretq_s8_s32(vdupq_n_s32(mt_load_word(at))); }
static inline mt_sums mt_no_sums(void) { return (mt_sums){vdupq_n_s32(0), vdupq_n_s32(0)}; }
static inline mt_ints mt_totals(mt_sums sums) { return sums; }

static inline mt_sums mt_dot(mt_sums sums, mt_inputs inputs, mt_weights weights) {
    return (mt_sums){vdotq_s32(sums.low, weights.low, inputs), vdotq_s32(sums.high, weights.high, inputs)};
}
#else
typedef struct {
    int32x4_t a, b, c, d; /* Two lanes for each channel. */
} mt_sums;
typedef struct {
    int8x8_t a, b, c, d;
} mt_weights;
typedef int8x8_t mt_inputs;

static inline mt_weights mt_load_weights(const int8_t *at) { return (mt_weights){vld1_s8(at), vld1_s8(at + 8), vld1_s8(at + 16), vld1_s8(at + 24)}; }
static inline mt_inputs mt_load_inputs(const int8_t *at) { return vreinterpret_s8_s32(vdup_n_s32(mt_load_word(at))); }
static inline mt_sums mt_no_sums(void) { return (mt_sums){vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0)}; }
static inline mt_ints mt_totals(mt_sums sums) { return (mt_ints){vpaddq_s32(sums.a, sums.b), vpaddq_s32(sums.c, sums.d)}; }

static inline mt_sums mt_dot(mt_sums sums, mt_inputs inputs, mt_weights weights) {
    return (mt_sums){
        vpadalq_s16(sums.a, vmull_s8(weights.a, inputs)),
        vpadalq_s16(sums.b, vmull_s8(weights.b, inputs)),
        vpadalq_s16(sums.c, vmull_s8(weights.c, inputs)),
        vpadalq_s16(sums.d, vmull_s8(weights.d, inputs)),
    };
}
#endif

static inline int32x4_t mt_rescale_four(int32x4_t values, const int32_t *scaling, int32_t row, int shifts_left, int is_signed) {
    int32x4_t high = vqrdmulhq_s32(shifts_left ? vshlq_s32(values, vld1q_s32(scaling + row)) : values, vld1q_s32(scaling));
    int32x4_t shift = vnegq_s32(vld1q_s32(scaling + 2 * row));
    /* The instruction rounds halves up, so a negative value that will be shifted is lowered first. */
    return vrshlq_s32(is_signed ? vqaddq_s32(high, vshrq_n_s32(vandq_s32(high, shift), 31)) : high, shift);
}

static inline mt_ints mt_rescale_ints(mt_ints values, const int32_t *scaling, int32_t row, int shifts_left, int is_signed) {
    return (mt_ints){mt_rescale_four(values.low, scaling, row, shifts_left, is_signed), mt_rescale_four(values.high, scaling + 4, row, shifts_left, is_signed)};
}

static inline void mt_store_bytes(int8_t *at, mt_ints values, int16_t zero_point, int8_t low, int8_t high) {
    int16x8_t halves = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(values.low), values.high), vdupq_n_s16(zero_point));
    vst1_s8(at, vmin_s8(vmax_s8(vqmovn_s16(halves), vdup_n_s8(low)), vdup_n_s8(high)));
}

static inline mt_floats mt_load_floats(const float *at) { return (mt_floats){vld1q_f32(at), vld1q_f32(at + 4)}; }
static inline mt_floats mt_spread_float(const float *at) { return (mt_floats){vld1q_dup_f32(at), vld1q_dup_f32(at)}; }

static inline mt_floats mt_multiply_add(mt_floats sums, mt_floats inputs, mt_floats weights) {
    return (mt_floats){vfmaq_f32(sums.low, inputs.low, weights.low), vfmaq_f32(sums.high, inputs.high, weights.high)};
}

static inline void mt_store_floats(float *at, mt_floats values, float low, float high) {
    vst1q_f32(at, vminq_f32(vmaxq_f32(values.low, vdupq_n_f32(low)), vdupq_n_f32(high)));
    vst1q_f32(at + 4, vminq_f32(vmaxq_f32(values.high, vdupq_n_f32(low)), vdupq_n_f32(high)));
}

#else
#define MT_INPUT_OFFSET 0
#define MT_LANES(statement) for (int i = 0; i < 8; i++) statement
typedef struct {
    int32_t lane[8];
} mt_ints, mt_sums;
typedef struct {
    float lane[8];
} mt_floats;
typedef const int8_t *mt_weights, *mt_inputs;

static inline mt_sums mt_no_sums(void) { return (mt_sums){{0}}; }
static inline mt_ints mt_totals(mt_sums sums) { return sums; }
static inline mt_weights mt_load_weights(const int8_t *at) { return at; }
static inline mt_inputs mt_load_inputs(const int8_t *at) { return at; }

static inline mt_ints mt_load_ints(const int32_t *at) {
    mt_ints values;
    MT_LANES(values.lane[i] = at[i]);
    return values;
}

static inline mt_ints mt_add_ints(mt_ints a, mt_ints b) {
    MT_LANES(a.lane[i] = (int32_t)((uint32_t)a.lane[i] + (uint32_t)b.lane[i]));
    return a;
}

static inline mt_ints mt_shift_ints(mt_ints values, int bits) {
    MT_LANES(values.lane[i] >>= bits);
    return values;
}

static inline mt_ints mt_add_long_products(mt_ints sums, const int8_t *inputs, mt_ints factors) {
    MT_LANES(factors.lane[i] *= inputs[i]);
    return mt_add_ints(sums, factors);
}

static inline mt_ints mt_add_products(mt_ints sums, const int8_t *inputs, mt_ints weights) {
    MT_LANES(weights.lane[i] = inputs[i] * (int16_t)weights.lane[i]);
    return mt_add_ints(sums, weights);
}

static inline mt_sums mt_dot(mt_sums sums, mt_inputs x, mt_weights w) {
    MT_LANES(sums.lane[i] += x[0] * w[4 * i] + x[1] * w[4 * i + 1] + x[2] * w[4 * i + 2] + x[3] * w[4 * i + 3]);
    return sums;
}

static inline mt_ints mt_rescale_ints(mt_ints values, const int32_t *scaling, int32_t row, int shifts_left, int is_signed) {
    (void)shifts_left, (void)is_signed;
    MT_LANES(values.lane[i] = mt_rescale(values.lane[i], scaling[i], scaling[i + row] - scaling[i + 2 * row]));
    return values;
}

static inline void mt_store_bytes(int8_t *at, mt_ints values, int16_t zero_point, int8_t low, int8_t high) {
    MT_LANES(at[i] = (int8_t)(mt_clamp(values.lane[i], low - zero_point, high - zero_point) + zero_point));
}

static inline mt_floats mt_load_floats(const float *at) {
    mt_floats values;
    MT_LANES(values.lane[i] = at[i]);
    return values;
}

static inline mt_floats mt_spread_float(const float *at) {
    mt_floats values;
    MT_LANES(values.lane[i] = *at);
    return values;
}

static inline mt_floats mt_multiply_add(mt_floats sums, mt_floats inputs, mt_floats weights) {
    MT_LANES(sums.lane[i] += inputs.lane[i] * weights.lane[i]);
    return sums;
}

static inline void mt_store_floats(float *at, mt_floats values, float low, float high) {
    MT_LANES(at[i] = mt_clampf(values.lane[i], low, high));
}
#endif
