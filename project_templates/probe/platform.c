/* Any Cortex-M, with a debug probe for its link. The core halts whenever it needs the host, which
 * then empties the outbox and fills the inbox. microtune/probe/transport.py is the other end. */
#include "board.h"
#include "chip.h"
#include "mt_caches.h"
#include "mt_platform.h"
#include "registers.h"

enum { WANTS_INPUT, WANTS_ROOM, WANTS_RESTART };

/* Each has its cache lines to itself. */
volatile struct {
    uint32_t bytes;
    uint32_t spins; /* The host measures the clock by asking for this many turns of a loop. */
    uint8_t data[MT_MAILBOX_BYTES - 8];
} mt_inbox __attribute__((aligned(MT_CACHE_LINE_BYTES)));

volatile struct {
    uint32_t wish, bytes, spin_cycles;
    uint8_t data[MT_MAILBOX_BYTES - 12];
} mt_outbox __attribute__((aligned(MT_CACHE_LINE_BYTES)));

extern uint32_t mt_stack_limit[];

static uint32_t next_input;

/* The host knows this by name, and steps over its breakpoint. */
__attribute__((naked, noinline)) void mt_halt(void) { __asm__ volatile("bkpt 0\n bx lr"); }

static void call_host(uint32_t wish) {
    mt_outbox.wish = wish;
    mt_share_with_host(&mt_outbox, sizeof mt_outbox);
    mt_share_with_host(&mt_inbox, sizeof mt_inbox);
    BARRIER();
    mt_halt();
    mt_share_with_host(&mt_inbox, sizeof mt_inbox); /* The core may have read ahead. */
    BARRIER();
    mt_outbox.bytes = 0;
}

static void spin(uint32_t turns) {
    mt_start_counters();
    uint32_t start = mt_platform_ticks();
    while (turns--) __asm__ volatile("");
    mt_outbox.spin_cycles = mt_platform_ticks() - start;
    mt_stop_counters();
}

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    while (next_input >= mt_inbox.bytes) {
        call_host(WANTS_INPUT);
        next_input = 0;
        if (mt_inbox.spins) spin(mt_inbox.spins);
    }
    uint32_t count = 0;
    while (count < capacity && next_input < mt_inbox.bytes) data[count++] = mt_inbox.data[next_input++];
    return count;
}

/* The host finds these bytes at the next halt, which comes before any timing. */
void mt_platform_write(const uint8_t *data, uint32_t bytes) {
    while (bytes--) {
        if (mt_outbox.bytes >= sizeof mt_outbox.data) call_host(WANTS_ROOM);
        mt_outbox.data[mt_outbox.bytes++] = *data++;
    }
}

void mt_platform_describe(mt_platform_info *info) {
    info->clock_hz = MT_CLOCK_HZ; /* The profile's. Cycles are converted to time at this rate. */
    info->tick_hz = MT_TICK_HZ;
    info->slow_tick_hz = MT_TICK_HZ >> MT_SLOW_TICK_BITS;
    info->wait_states = MT_WAIT_STATES;
    info->prefetch = MT_PREFETCH;
    info->flash_banks = MT_UNKNOWN;
    info->stack_limit = mt_stack_limit;
}

__attribute__((weak)) void mt_board_before_run(void) {}

void mt_platform_quiet(int quiet) {
    if (!quiet) {
        mt_stop_counters();
        return;
    }
    mt_empty_caches();
    if (MT_HAS_PERIPHERALS) mt_board_before_run();
    BARRIER();
    mt_start_counters();
}

void mt_platform_restart(void) {
    for (;;) call_host(WANTS_RESTART);
}
