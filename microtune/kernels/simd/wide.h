/* The arithmetic of vector.h on sixteen channels at once: with AVX-512, or else as two halves. */

#if defined(__AVX512BW__) && defined(__AVX512VL__) && (defined(__AVX512VNNI__) || !MT_INPUT_OFFSET)
typedef __m512i mt_wide_ints;
typedef int32_t mt_wide_sums __attribute__((vector_size(64)));
typedef __m512 mt_wide_floats;

static inline mt_wide_ints mt_wide_load_ints(const int32_t *at) { return _mm512_loadu_si512(at); }
static inline mt_wide_ints mt_wide_add_ints(mt_wide_ints a, mt_wide_ints b) { return _mm512_add_epi32(a, b); }
static inline mt_wide_sums mt_wide_no_sums(void) { return (mt_wide_sums){0}; }
static inline mt_wide_ints mt_wide_totals(mt_wide_sums sums) { return (mt_wide_ints)sums; }
static inline mt_wide_ints mt_wide_shift_ints(mt_wide_ints values, int bits) { return (mt_wide_ints)((mt_wide_sums)values >> bits); }

static inline mt_wide_ints mt_wide_add_long_products(mt_wide_ints sums, const int8_t *inputs, mt_wide_ints factors) {
    return _mm512_add_epi32(sums, _mm512_mullo_epi32(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)inputs)), factors));
}

static inline mt_wide_ints mt_wide_add_products(mt_wide_ints sums, const int8_t *inputs, mt_wide_ints weights) {
    mt_wide_ints widened = _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)inputs));
    return _mm512_add_epi32(sums, _mm512_madd_epi16(widened, weights));
}

static inline __m512i mt_wide_spread_word(const int8_t *at) {
    int32_t word;
    __builtin_memcpy(&word, at, 4);
    return _mm512_set1_epi32(word);
}

#if MT_INPUT_OFFSET
typedef __m512i mt_wide_weights, mt_wide_inputs;

static inline mt_wide_weights mt_wide_load_weights(const int8_t *at) { return _mm512_loadu_si512(at); }
static inline mt_wide_inputs mt_wide_load_inputs(const int8_t *at) { return _mm512_xor_epi32(mt_wide_spread_word(at), _mm512_set1_epi8(-128)); }
static inline mt_wide_sums mt_wide_dot(mt_wide_sums sums, mt_wide_inputs inputs, mt_wide_weights weights) { return (mt_wide_sums)_mm512_dpbusd_epi32((mt_wide_ints)sums, inputs, weights); }
#else
typedef struct {
    __m512i even, odd;
} mt_wide_weights, mt_wide_inputs;

static inline mt_wide_weights mt_wide_split_bytes(__m512i bytes) {
    return (mt_wide_weights){_mm512_srai_epi16(_mm512_slli_epi16(bytes, 8), 8), _mm512_srai_epi16(bytes, 8)};
}

static inline mt_wide_weights mt_wide_load_weights(const int8_t *at) { return mt_wide_split_bytes(_mm512_loadu_si512(at)); }
static inline mt_wide_inputs mt_wide_load_inputs(const int8_t *at) { return mt_wide_split_bytes(mt_wide_spread_word(at)); }

static inline mt_wide_sums mt_wide_dot(mt_wide_sums sums, mt_wide_inputs inputs, mt_wide_weights weights) {
    return sums + (mt_wide_sums)_mm512_madd_epi16(inputs.even, weights.even) + (mt_wide_sums)_mm512_madd_epi16(inputs.odd, weights.odd);
}
#endif

static inline mt_wide_ints mt_wide_rescale_ints(mt_wide_ints values, const int32_t *scaling, int32_t row, int shifts_left, int is_signed) {
    mt_wide_ints multipliers = mt_wide_load_ints(scaling), right = mt_wide_load_ints(scaling + 2 * row);
    mt_wide_ints half = _mm512_set1_epi64(1 << 30), one = _mm512_set1_epi32(1);
    if (shifts_left) values = _mm512_sllv_epi32(values, mt_wide_load_ints(scaling + row));
    mt_wide_ints even = _mm512_add_epi64(_mm512_mul_epi32(values, multipliers), half);
    mt_wide_ints odd = _mm512_mul_epi32(_mm512_srli_epi64(values, 32), _mm512_srli_epi64(multipliers, 32));
    odd = _mm512_slli_epi64(_mm512_add_epi64(odd, half), 1);
    mt_wide_ints high = _mm512_mask_blend_epi32(0xAAAA, _mm512_srli_epi64(even, 31), odd);
    mt_wide_ints nudge = _mm512_srli_epi32(_mm512_sllv_epi32(one, right), 1), zero = _mm512_setzero_si512();
    if (!is_signed) return _mm512_srlv_epi32(_mm512_add_epi32(_mm512_max_epi32(high, zero), nudge), right);
    mt_wide_ints size = _mm512_srlv_epi32(_mm512_add_epi32(_mm512_abs_epi32(high), nudge), right);
    return _mm512_mask_sub_epi32(size, _mm512_cmplt_epi32_mask(high, zero), zero, size);
}

static inline void mt_wide_store_bytes(int8_t *at, mt_wide_ints values, int16_t zero_point, int8_t low, int8_t high) {
    values = _mm512_min_epi32(_mm512_max_epi32(values, _mm512_set1_epi32(low - zero_point)), _mm512_set1_epi32(high - zero_point));
    _mm_storeu_si128((__m128i *)at, _mm_add_epi8(_mm512_cvtepi32_epi8(values), _mm_set1_epi8((int8_t)zero_point)));
}

static inline mt_wide_floats mt_wide_load_floats(const float *at) { return _mm512_loadu_ps(at); }
static inline mt_wide_floats mt_wide_spread_float(const float *at) { return _mm512_set1_ps(*at); }
static inline mt_wide_floats mt_wide_multiply_add(mt_wide_floats sums, mt_wide_floats inputs, mt_wide_floats weights) { return _mm512_fmadd_ps(inputs, weights, sums); }

static inline void mt_wide_store_floats(float *at, mt_wide_floats values, float low, float high) {
    _mm512_storeu_ps(at, _mm512_min_ps(_mm512_set1_ps(high), _mm512_max_ps(_mm512_set1_ps(low), values)));
}

#else
typedef struct {
    mt_ints low, high;
} mt_wide_ints;
typedef struct {
    mt_sums low, high;
} mt_wide_sums;
typedef struct {
    mt_weights low, high;
} mt_wide_weights;
typedef struct {
    mt_floats low, high;
} mt_wide_floats;
typedef mt_inputs mt_wide_inputs;

static inline mt_wide_ints mt_wide_load_ints(const int32_t *at) { return (mt_wide_ints){mt_load_ints(at), mt_load_ints(at + 8)}; }
static inline mt_wide_ints mt_wide_add_ints(mt_wide_ints a, mt_wide_ints b) { return (mt_wide_ints){mt_add_ints(a.low, b.low), mt_add_ints(a.high, b.high)}; }
static inline mt_wide_ints mt_wide_shift_ints(mt_wide_ints values, int bits) { return (mt_wide_ints){mt_shift_ints(values.low, bits), mt_shift_ints(values.high, bits)}; }
static inline mt_wide_sums mt_wide_no_sums(void) { return (mt_wide_sums){mt_no_sums(), mt_no_sums()}; }
static inline mt_wide_ints mt_wide_totals(mt_wide_sums sums) { return (mt_wide_ints){mt_totals(sums.low), mt_totals(sums.high)}; }
static inline mt_wide_weights mt_wide_load_weights(const int8_t *at) { return (mt_wide_weights){mt_load_weights(at), mt_load_weights(at + 32)}; }
static inline mt_wide_inputs mt_wide_load_inputs(const int8_t *at) { return mt_load_inputs(at); }
static inline mt_wide_floats mt_wide_load_floats(const float *at) { return (mt_wide_floats){mt_load_floats(at), mt_load_floats(at + 8)}; }
static inline mt_wide_floats mt_wide_spread_float(const float *at) { return (mt_wide_floats){mt_spread_float(at), mt_spread_float(at)}; }

static inline mt_wide_ints mt_wide_add_products(mt_wide_ints sums, const int8_t *inputs, mt_wide_ints weights) {
    return (mt_wide_ints){mt_add_products(sums.low, inputs, weights.low), mt_add_products(sums.high, inputs + 8, weights.high)};
}

static inline mt_wide_ints mt_wide_add_long_products(mt_wide_ints sums, const int8_t *inputs, mt_wide_ints factors) {
    return (mt_wide_ints){mt_add_long_products(sums.low, inputs, factors.low), mt_add_long_products(sums.high, inputs + 8, factors.high)};
}

static inline mt_wide_sums mt_wide_dot(mt_wide_sums sums, mt_wide_inputs inputs, mt_wide_weights weights) {
    return (mt_wide_sums){mt_dot(sums.low, inputs, weights.low), mt_dot(sums.high, inputs, weights.high)};
}

static inline mt_wide_ints mt_wide_rescale_ints(mt_wide_ints values, const int32_t *scaling, int32_t row, int shifts_left, int is_signed) {
    return (mt_wide_ints){mt_rescale_ints(values.low, scaling, row, shifts_left, is_signed), mt_rescale_ints(values.high, scaling + 8, row, shifts_left, is_signed)};
}

static inline void mt_wide_store_bytes(int8_t *at, mt_wide_ints values, int16_t zero_point, int8_t low, int8_t high) {
    mt_store_bytes(at, values.low, zero_point, low, high);
    mt_store_bytes(at + 8, values.high, zero_point, low, high);
}

static inline mt_wide_floats mt_wide_multiply_add(mt_wide_floats sums, mt_wide_floats inputs, mt_wide_floats weights) {
    return (mt_wide_floats){mt_multiply_add(sums.low, inputs.low, weights.low), mt_multiply_add(sums.high, inputs.high, weights.high)};
}

static inline void mt_wide_store_floats(float *at, mt_wide_floats values, float low, float high) {
    mt_store_floats(at, values.low, low, high);
    mt_store_floats(at + 8, values.high, low, high);
}
#endif
