/* What the files of this firmware give each other. */
#include <stdint.h>

enum { MT_CACHE_LINE_BYTES = 32 };

/* caches.c: the core's own caches, where it has any. */
void mt_start_caches(void);
void mt_share_with_host(const volatile void *start, uint32_t bytes);

/* counter.c */
enum { MT_SYSTICK_BITS = 24, MT_SLOW_TICK_BITS = 12 };
void mt_start_counters(void);
void mt_stop_counters(void);
void mt_systick_handler(void);

/* The profile's `setup_file` may define these. */
void mt_board_setup(void);      /* Once after each reset, with variables initialised. */
void mt_board_before_run(void); /* Just before each timing. */
