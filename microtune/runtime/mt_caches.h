/* Emptying caches before a timing, which makes it independent of what ran before. */
#ifndef MT_CACHES_H
#define MT_CACHES_H

#include <stdint.h>

#if __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB == 2
#define MT_SCB(offset) (*(volatile uint32_t *)(0xE000ED00u + (offset)))

enum { MT_CCR = 0x14, MT_CCSIDR = 0x80, MT_CSSELR = 0x84 };
enum { MT_ICIALLU = 0x250, MT_DCISW = 0x260, MT_DCCISW = 0x274 };
enum { MT_DATA_CACHE_IS_ON = 1 << 16, MT_CODE_CACHE_IS_ON = 1 << 17 };

static inline void mt_for_each_data_line(uint32_t operation) {
    MT_SCB(MT_CSSELR) = 0;
    __asm__ volatile("dsb\n isb" ::: "memory");
    uint32_t shape = MT_SCB(MT_CCSIDR), last_set = shape >> 13 & 0x7FFF, last_way = shape >> 3 & 0x3FF;
    uint32_t set_shift = (shape & 7) + 4, way_shift = last_way > 1 ? 30 : 31;
    for (uint32_t set = 0; set <= last_set; set++) {
        for (uint32_t way = 0; way <= last_way; way++) MT_SCB(operation) = way << way_shift | set << set_shift;
    }
    __asm__ volatile("dsb\n isb" ::: "memory");
}

/* Those of a Cortex-M7, M55 or M85. On the other cores, both bits read as zero. */
static inline void mt_empty_known_caches(void) {
    uint32_t control = MT_SCB(MT_CCR);
    if (control & MT_DATA_CACHE_IS_ON) mt_for_each_data_line(MT_DCCISW);
    if (control & MT_CODE_CACHE_IS_ON) MT_SCB(MT_ICIALLU) = 0;
}

/* The ESP32s have these in ROM. Zephyr names the chip in the first way, and Arduino in the second. */
#elif defined(CONFIG_SOC_SERIES_ESP32C3) || defined(CONFIG_IDF_TARGET_ESP32C3)
void Cache_Invalidate_ICache_All(void);

static inline void mt_empty_known_caches(void) { Cache_Invalidate_ICache_All(); }

#elif defined(CONFIG_SOC_SERIES_ESP32S3) || defined(CONFIG_IDF_TARGET_ESP32S3)
void Cache_WriteBack_All(void), Cache_Invalidate_DCache_All(void), Cache_Invalidate_ICache_All(void);

static inline void mt_empty_known_caches(void) {
    Cache_WriteBack_All(); /* External RAM shares the data cache. */
    Cache_Invalidate_DCache_All();
    Cache_Invalidate_ICache_All();
}

#else
static inline void mt_empty_known_caches(void) {}
#endif

/* MT_BEFORE_RUN is generated from the profile's `before_run`, which empties a vendor's flash cache. */
static inline void mt_empty_caches(void) {
    mt_empty_known_caches();
    MT_BEFORE_RUN
#if __ARM_ARCH_PROFILE == 'M'
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
}

#endif
