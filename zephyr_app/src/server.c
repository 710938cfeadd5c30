/* The runtime's platform on any board that Zephyr supports: a UART, timing and fault reports. */
#include <zephyr/kernel.h>

#ifdef CONFIG_MICROTUNE_SERVER

#include <zephyr/drivers/uart.h>
#include <zephyr/fatal.h>
#include <zephyr/sys/reboot.h>
#include <zephyr/sys/ring_buffer.h>

#include "mt_counter.h"
#include "mt_platform.h"

#if DT_HAS_CHOSEN(microtune_uart)
static const struct device *const mt_uart = DEVICE_DT_GET(DT_CHOSEN(microtune_uart));
#else
static const struct device *const mt_uart = DEVICE_DT_GET(DT_CHOSEN(zephyr_console));
#endif

/* With an FPU, the MPU's guard takes this much of the stack's bottom. */
#define MT_GUARD_BYTES 128

#ifdef CONFIG_UART_INTERRUPT_DRIVEN
RING_BUF_DECLARE(mt_received, 1024);
static K_SEM_DEFINE(mt_has_received, 0, 1);

static void mt_on_uart_interrupt(const struct device *device, void *unused) {
    ARG_UNUSED(unused);
    uint8_t bytes[16];
    uart_irq_update(device);
    uart_err_check(device); /* An overrun that is not cleared would interrupt for ever. */
    while (uart_irq_rx_ready(device)) {
        int count = uart_fifo_read(device, bytes, sizeof bytes);
        if (count <= 0) break;
        ring_buf_put(&mt_received, bytes, count);
        k_sem_give(&mt_has_received);
    }
}

static void mt_listen(bool listens) {
    if (!listens) return uart_irq_rx_disable(mt_uart);
    unsigned int key = irq_lock();
    uart_irq_callback_set(mt_uart, mt_on_uart_interrupt);
    uart_irq_rx_enable(mt_uart);
    mt_on_uart_interrupt(mt_uart, NULL); /* Some UARTs do not interrupt for a byte that is already there. */
    irq_unlock(key);
}

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    while (ring_buf_is_empty(&mt_received)) k_sem_take(&mt_has_received, K_FOREVER);
    unsigned int key = irq_lock();
    uint32_t count = ring_buf_get(&mt_received, data, capacity);
    irq_unlock(key);
    return count;
}
#else
static void mt_listen(bool listens) { ARG_UNUSED(listens); }

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    ARG_UNUSED(capacity);
    while (uart_poll_in(mt_uart, data)) uart_err_check(mt_uart);
    return 1;
}
#endif

void mt_platform_write(const uint8_t *data, uint32_t bytes) {
    while (bytes--) uart_poll_out(mt_uart, *data++);
}

uint32_t mt_platform_slow_ticks(void) { return k_uptime_get_32(); }

/* The system timer keeps interrupting, a few times a second, since it carries the slow ticks. */
void mt_platform_quiet(int quiet) {
    mt_listen(!quiet);
    if (!quiet) return;
    mt_start_cycle_counter();
    mt_empty_every_cache();
}

void mt_platform_describe(mt_platform_info *info) {
    info->clock_hz = mt_clock_hz();
    info->tick_hz = mt_find_cycle_counter() ? info->clock_hz : sys_clock_hw_cycles_per_sec();
    info->slow_tick_hz = 1000;
    mt_describe_flash(info);
    info->stack_limit = (uint32_t *)(k_current_get()->stack_info.start + MT_GUARD_BYTES);
}

#if !defined(CONFIG_ARM) && !defined(CONFIG_RISCV)
/* For a chip that cannot restart itself. The host then finds it silent. */
__weak void sys_arch_reboot(int type) { ARG_UNUSED(type); }
#endif

void mt_platform_restart(void) {
    for (volatile int wait = 0; wait < 200000; wait++) continue; /* For the UART to drain. */
    sys_reboot(SYS_REBOOT_COLD);
}

static uint32_t mt_faulting_pc(const struct arch_esf *frame) {
#if defined(CONFIG_CPU_CORTEX_M)
    return frame ? frame->basic.pc : 0;
#elif defined(CONFIG_RISCV)
    return frame ? frame->mepc : 0;
#else
    ARG_UNUSED(frame);
    return 0;
#endif
}

void k_sys_fatal_error_handler(unsigned int reason, const struct arch_esf *frame) {
    mt_fault fault = reason == K_ERR_STACK_CHK_FAIL ? MT_FAULT_STACK_OVERFLOW : MT_FAULT_CRASH;
    mt_report_fault(fault, mt_faulting_pc(frame), 0, 0);
}

int main(void) {
    struct uart_config line;
    if (uart_config_get(mt_uart, &line) == 0 && line.baudrate != MT_BAUD) {
        line.baudrate = MT_BAUD;
        uart_configure(mt_uart, &line);
    }
    mt_start_prefetch();
    mt_listen(true);
    mt_serve();
    return 0;
}

#endif
