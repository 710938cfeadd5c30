/* Frames on a byte stream. microtune/device/frames.py is the other end, and gives the layout. */
#ifndef MT_LINK_H
#define MT_LINK_H

#include <stdint.h>

/* Short frames get through a noisy link. A platform with a sound one may raise this. */
#ifndef MT_PAYLOAD_BYTES
#define MT_PAYLOAD_BYTES 256
#endif

typedef struct {
    uint8_t sequence;
    uint8_t kind;
    uint32_t bytes;
    const uint8_t *payload;
} mt_frame;

void mt_link_start(void);

/* Waits for a frame, which lasts until the next call. Returns 0 if a damaged one came instead. */
int mt_link_receive(mt_frame *frame);

void mt_link_send(const mt_frame *frame);

/* Continues zlib's CRC-32, which starts from 0. */
uint32_t mt_crc32(uint32_t crc, const uint8_t *data, uint32_t bytes);

/* Words on the link are little-endian, and need not be aligned. */

static inline uint32_t mt_get_word(const uint8_t *at) {
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline void mt_put_word(uint8_t *at, uint32_t word) {
    for (int i = 0; i < 4; i++) at[i] = (uint8_t)(word >> 8 * i);
}

#endif
