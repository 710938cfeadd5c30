/* The caches of a Cortex-M7, M55 or M85. A vendor's flash cache is the profile's business. */
#include "board.h"
#include "chip.h"
#include "mt_caches.h"
#include "registers.h"

static uint32_t caches;

void mt_start_caches(void) {
#if IS_MAINLINE
    caches = SCB_CLIDR & (HAS_CODE_CACHE | HAS_DATA_CACHE);
    if (caches & HAS_CODE_CACHE) {
        MT_SCB(MT_ICIALLU) = 0;
        BARRIER();
        SCB_CCR |= CCR_IC;
    }
    if (caches & HAS_DATA_CACHE && !(SCB_CCR & CCR_DC)) {
        mt_for_each_data_line(MT_DCISW);
        SCB_CCR |= CCR_DC;
    }
#ifdef __ARM_FEATURE_MVE
    SCB_CCR |= CCR_LOB; /* The cache that makes low-overhead loops so. */
#endif
    BARRIER();
#endif
}

/* A probe need not see what is in the data cache, nor change it. */
void mt_share_with_host(const volatile void *start, uint32_t bytes) {
    if (!IS_MAINLINE || !(caches & HAS_DATA_CACHE)) return;
    BARRIER();
    for (uint32_t at = 0; at < bytes; at += MT_CACHE_LINE_BYTES) SCB_DCCIMVAC = (uintptr_t)start + at;
}
