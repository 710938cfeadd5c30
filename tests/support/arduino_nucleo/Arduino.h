/* As much of Arduino's interface as the template uses, on the bare-metal template's drivers. */
#include <stdint.h>

extern "C" {
#include "registers.h"
void board_write(const uint8_t *data, uint32_t bytes);
}

#define F_CPU 120000000
void setup();
void loop();
inline void yield() {}
inline void noInterrupts() { __asm__ volatile("cpsid i"); }
inline void interrupts() { __asm__ volatile("cpsie i"); }
inline unsigned long millis() { return TIM2_CNT / 3; }

static struct {
    void begin(unsigned long) {}
    int available() { return (LPUART_ISR & RXNE) != 0; }
    int read() { return LPUART_RDR & 255; }
    void write(const uint8_t *data, uint32_t bytes) { board_write(data, bytes); }
    void flush() {}
} Serial __attribute__((unused));
