// The runtime's platform on any 32-bit Arduino core. A fault is left to the core's own handler.
#include <Arduino.h>

#include "src/definitions.h"
extern "C" {
#include "src/mt_caches.h"
#include "src/mt_platform.h"
}

#ifdef F_CPU
#define MT_CLOCK_HZ F_CPU
#else
#define MT_CLOCK_HZ MT_PROFILE_CLOCK_HZ
#endif

#define MT_REGISTER(address) (*(volatile uint32_t *)(address))

#if defined(__arm__) && __ARM_ARCH_ISA_THUMB == 2
// The cycle counter of Arm's debug unit. A debugger that disconnects may stop it.
#define MT_TICK_HZ MT_CLOCK_HZ
#define MT_COUNTS_WHILE_MASKED true
static void start_counter() {
    MT_REGISTER(0xE000EDFC) |= 1u << 24;   // DEMCR.TRCENA
    MT_REGISTER(0xE0001FB0) = 0xC5ACCE55;  // The lock, on a Cortex-M7.
    MT_REGISTER(0xE0001000) |= 1u;         // DWT_CTRL.CYCCNTENA
}
uint32_t mt_platform_ticks(void) { return MT_REGISTER(0xE0001004); }
#elif defined(ARDUINO_ARCH_ESP32)
#define MT_TICK_HZ MT_CLOCK_HZ
#define MT_COUNTS_WHILE_MASKED true
static void start_counter() {}
uint32_t mt_platform_ticks(void) { return ESP.getCycleCount(); }
#else
#define MT_TICK_HZ 1000000
#ifdef ARDUINO_ARCH_RP2040
#define MT_COUNTS_WHILE_MASKED true
#else
#define MT_COUNTS_WHILE_MASKED false  // micros() may count SysTick's interrupts.
#endif
static void start_counter() {}
uint32_t mt_platform_ticks(void) { return micros(); }
#endif

uint32_t mt_platform_slow_ticks(void) { return millis(); }

// Interrupts are masked only for code that has just ended within this time. A hang has to leave USB
// alive for the next upload, millis() has to count the wraps of a long run, and an ESP32's watchdog
// allows 300 ms.
static const uint32_t LONGEST_MASKED_MS = 200;

void mt_platform_quiet(int quiet) {
    static bool is_masked;
    if (!quiet) {
        if (is_masked) interrupts();
        return;
    }
    is_masked = MT_COUNTS_WHILE_MASKED && mt_expected_slow_ticks <= LONGEST_MASKED_MS;
    if (is_masked) noInterrupts();
    start_counter();
    mt_empty_caches();
}

void mt_platform_describe(mt_platform_info *info) {
    info->clock_hz = MT_CLOCK_HZ;
    info->tick_hz = MT_TICK_HZ;
    info->slow_tick_hz = 1000;
    info->wait_states = info->prefetch = info->flash_banks = MT_UNKNOWN;
    info->stack_limit = 0;  // Arduino does not tell.
}

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    while (Serial.available() <= 0) yield();
    uint32_t count = 0;
    while (count < capacity && Serial.available() > 0) data[count++] = (uint8_t)Serial.read();
    return count;
}

void mt_platform_write(const uint8_t *data, uint32_t bytes) {
    Serial.write(data, bytes);
    Serial.flush();
}

void mt_platform_restart(void) {
#if defined(__arm__)
    MT_REGISTER(0xE000ED0C) = 0x05FA0004;  // AIRCR.SYSRESETREQ
#elif defined(ARDUINO_ARCH_ESP32)
    ESP.restart();
#endif
    for (;;) yield();
}
