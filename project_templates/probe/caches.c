/* The caches of a Cortex-M7, M55 or M85. A vendor's flash cache is the profile's business. */
#include "chip.h"
#include "registers.h"

static uint32_t caches;

static void for_each_data_line(volatile uint32_t *operation) {
    SCB_CSSELR = 0;
    BARRIER();
    uint32_t shape = SCB_CCSIDR, last_set = shape >> 13 & 0x7FFF, last_way = shape >> 3 & 0x3FF;
    uint32_t set_shift = (shape & 7) + 4, way_shift = last_way > 1 ? 30 : 31;
    for (uint32_t set = 0; set <= last_set; set++) {
        for (uint32_t way = 0; way <= last_way; way++) *operation = way << way_shift | set << set_shift;
    }
    BARRIER();
}

void mt_start_caches(void) {
    if (!IS_MAINLINE) return;
    caches = SCB_CLIDR & (HAS_CODE_CACHE | HAS_DATA_CACHE);
    if (caches & HAS_CODE_CACHE) {
        SCB_ICIALLU = 0;
        BARRIER();
        SCB_CCR |= CCR_IC;
    }
    if (caches & HAS_DATA_CACHE && !(SCB_CCR & CCR_DC)) {
        for_each_data_line(&SCB_DCISW);
        SCB_CCR |= CCR_DC;
    }
#ifdef __ARM_FEATURE_MVE
    SCB_CCR |= CCR_LOB; /* The cache that makes low-overhead loops so. */
#endif
    BARRIER();
}

void mt_empty_caches(void) {
    if (!IS_MAINLINE) return;
    if (caches & HAS_DATA_CACHE) for_each_data_line(&SCB_DCCISW);
    if (caches & HAS_CODE_CACHE) SCB_ICIALLU = 0;
}

/* A probe need not see what is in the data cache, nor change it. */
void mt_share_with_host(const volatile void *start, uint32_t bytes) {
    if (!IS_MAINLINE || !(caches & HAS_DATA_CACHE)) return;
    BARRIER();
    for (uint32_t at = 0; at < bytes; at += MT_CACHE_LINE_BYTES) SCB_DCCIMVAC = (uintptr_t)start + at;
}
