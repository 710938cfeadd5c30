/* The NUCLEO-L4R5ZI: clock, flash, counters, and LPUART1, which is the ST-LINK's COM port. */
#include "board.h"
#include "mt_platform.h"
#include "registers.h"

enum { HSI_HZ = 16000000, SLOW_TICK_CYCLES = 40000, LPUART_FUNCTION = 8 };

extern uint32_t mt_stack_limit[];

static void start_clock(void) {
    RCC_APB1ENR1 |= PWREN;
    (void)RCC_APB1ENR1; /* A clock takes two cycles to reach its peripheral. */
    if (BOARD_CLOCK_HZ > 80000000) PWR_CR5 &= ~R1MODE; /* Boost mode. */

    FLASH_ACR = (FLASH_ACR & ~LATENCY_MASK) | BOARD_WAIT_STATES | PRFTEN | ICEN | DCEN;
    while ((FLASH_ACR & LATENCY_MASK) != BOARD_WAIT_STATES) continue;

    RCC_CR |= HSION;
    while (!(RCC_CR & HSIRDY)) continue;
    RCC_PLLCFGR = PLLSRC_HSI | (BOARD_PLL_M - 1) << 4 | BOARD_PLL_N << 8 | PLLREN | (BOARD_PLL_R / 2 - 1) << 25;
    RCC_CR |= PLLON;
    while (!(RCC_CR & PLLRDY)) continue;

    /* The regulator needs a microsecond at half speed on the way up. */
    RCC_CFGR |= HPRE_HALF;
    RCC_CFGR |= SW_PLL;
    while ((RCC_CFGR & SWS_MASK) != SWS_PLL) continue;
    for (volatile int wait = 0; wait < 100; wait++) continue;
    RCC_CFGR &= ~HPRE_MASK;
}

static void start_uart(void) {
    PWR_CR2 |= IOSV; /* Port G has a supply of its own, and is dead without this. */
    RCC_AHB2ENR |= GPIOGEN;
    RCC_APB1ENR2 |= LPUART1EN;
    (void)RCC_APB1ENR2;

    /* PG7 sends, and PG8 receives, with a pull-up. */
    GPIOG_AFRL = (GPIOG_AFRL & ~(15u << 28)) | (uint32_t)LPUART_FUNCTION << 28;
    GPIOG_AFRH = (GPIOG_AFRH & ~15u) | LPUART_FUNCTION;
    GPIOG_PUPDR |= 1 << 16;
    GPIOG_MODER = (GPIOG_MODER & ~(15u << 14)) | 2 << 14 | 2 << 16;

    LPUART_PRESC = BOARD_UART_PRESCALER;
    LPUART_BRR = BOARD_UART_DIVISOR;
    LPUART_CR3 = OVRDIS; /* A lost byte only fails its frame's CRC. */
    LPUART_CR1 = FIFOEN | TE | RE;
    LPUART_CR1 |= UE;
}

static void start_slow_counter(void) {
    RCC_APB1ENR1 |= TIM2EN;
    (void)RCC_APB1ENR1;
    TIM2_PSC = SLOW_TICK_CYCLES - 1;
    TIM2_EGR = UG;
    TIM2_CR1 = CEN;
}

void mt_main(void) {
    start_clock();
    start_uart();
    start_slow_counter();
    mt_serve();
}

void mt_platform_describe(mt_platform_info *info) {
    uint32_t pll = RCC_PLLCFGR, m = (pll >> 4 & 15) + 1, n = pll >> 8 & 127, r = 2 * ((pll >> 25 & 3) + 1);
    info->clock_hz = info->tick_hz = HSI_HZ * n / (m * r);
    info->slow_tick_hz = info->clock_hz / SLOW_TICK_CYCLES;
    info->wait_states = FLASH_ACR & LATENCY_MASK;
    info->prefetch = (FLASH_ACR & PRFTEN) != 0;
    info->flash_banks = FLASH_OPTR & DBANK ? 2 : 1;
    info->stack_limit = mt_stack_limit;
}

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    (void)capacity;
    while (!(LPUART_ISR & RXNE)) continue;
    *data = (uint8_t)LPUART_RDR;
    return 1;
}

void mt_platform_write(const uint8_t *data, uint32_t bytes) {
    while (bytes--) {
        while (!(LPUART_ISR & TXE)) continue;
        LPUART_TDR = *data++;
    }
    while (!(LPUART_ISR & TC)) continue;
}

uint32_t mt_platform_ticks(void) { return DWT_CYCCNT; }

uint32_t mt_platform_slow_ticks(void) { return TIM2_CNT; }

/* No interrupt is ever enabled. Emptying the caches makes a time independent of what ran before. */
void mt_platform_quiet(int quiet) {
    if (!quiet) return;
    DEMCR |= TRCENA; /* Each time, since a debugger that disconnects may clear it. */
    DWT_CTRL |= CYCCNTENA;
    uint32_t settings = FLASH_ACR, caches_off = settings & ~(ICEN | DCEN);
    FLASH_ACR = caches_off;
    FLASH_ACR = caches_off | ICRST | DCRST;
    FLASH_ACR = caches_off;
    FLASH_ACR = settings;
}

void mt_platform_restart(void) {
    __asm__ volatile("dsb" ::: "memory");
    SCB_AIRCR = SYSTEM_RESET_REQUEST;
    for (;;) continue;
}
