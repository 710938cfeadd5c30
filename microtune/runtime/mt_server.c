/* Answers the host's requests. microtune/device/session.py is the other end. */
#include "mt_link.h"
#include "mt_platform.h"
#include "mt_program.h"
#include "mt_samples.h"

#define MT_PROTOCOL_VERSION 1
#define MT_STACK_PAINT 0x5AC3A53Cu
#define MT_WHOLE_PROGRAM 0xFFFFFFFFu

enum { MT_HELLO = 1, MT_WRITE, MT_READ, MT_FILL, MT_CHECKSUM, MT_DIGEST, MT_RUN, MT_RESET };
enum { MT_DONE = 0x80, MT_DAMAGED, MT_REFUSED, MT_NOT_GREETED, MT_FAULT };

/* Every request but MT_HELLO starts with a program's number and three more words. */
enum { MT_ARGUMENT_BYTES = 16 };

static mt_platform_info platform;
static uint8_t reply_words[4 * (MT_DIGEST_WORDS + 1)];
static mt_frame reply; /* Kept, since a request that comes twice must not be carried out twice. */

uint32_t mt_expected_slow_ticks;

static void answer(uint32_t word) {
    mt_put_word(reply_words + reply.bytes, word);
    reply.bytes += 4;
}

static void greet(void) {
    mt_platform_describe(&platform);
    answer(MT_PROTOCOL_VERSION);
    answer(mt_build_id);
    answer(MT_PAYLOAD_BYTES);
    answer(platform.clock_hz);
    answer(platform.tick_hz);
    answer(platform.slow_tick_hz);
    answer(platform.wait_states);
    answer(platform.prefetch);
    answer(platform.flash_banks);
}

static inline __attribute__((always_inline)) uint32_t *stack_pointer(void) {
    uint32_t *pointer;
#ifdef __x86_64__
    __asm__ volatile("mov %%rsp, %0" : "=r"(pointer));
#elif defined(__riscv)
    __asm__ volatile("mv %0, sp" : "=r"(pointer));
#elif defined(__XTENSA__)
    __asm__ volatile("addi %0, a1, -16" : "=r"(pointer)); /* A caller's registers spill below it. */
#else
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
#endif
    return pointer;
}

/* Times a program or one of its steps, and finds how deep it went in a freshly painted stack. */
static __attribute__((noinline)) void run(const mt_program *program, uint32_t step, uint32_t times) {
    volatile uint32_t *top = stack_pointer(), *deepest = platform.stack_limit ? platform.stack_limit : top;
    for (volatile uint32_t *word = deepest; word < top; word++) *word = MT_STACK_PAINT;

    int32_t status = 0;
    uint32_t slow_start = mt_platform_slow_ticks();
    mt_platform_quiet(1);
    uint32_t start = mt_platform_ticks();
    for (; times; times--) {
        if (step == MT_WHOLE_PROGRAM) status |= program->run();
        else program->step(step);
    }
    uint32_t ticks = mt_platform_ticks() - start;
    while (deepest < top && *deepest == MT_STACK_PAINT) deepest++;
    mt_platform_quiet(0);

    if (deepest == platform.stack_limit) mt_report_fault(MT_FAULT_STACK_OVERFLOW, 0, 0, 0);
    answer(ticks);
    answer(mt_expected_slow_ticks = mt_platform_slow_ticks() - slow_start);
    answer((uint32_t)(top - deepest) * 4);
    answer((uint32_t)status);
}

static int repeats_last_run(const mt_program *program, uint32_t step, uint32_t times) {
    static const mt_program *last_program;
    static uint32_t last_step, last_times;
    int repeats = program == last_program && step == last_step && times == last_times;
    last_program = program, last_step = step, last_times = times;
    return repeats;
}

static int fits(uint32_t start, uint32_t count, uint32_t limit) {
    return start <= limit && count <= limit - start;
}

static int transfer(const mt_frame *request, const mt_buffer *buffer, uint32_t offset, uint32_t bytes) {
    if (!fits(offset, bytes, buffer->bytes) || bytes > MT_PAYLOAD_BYTES) return 0;
    uint8_t *data = (uint8_t *)buffer->data + offset;
    if (request->kind == MT_READ) {
        reply.payload = data;
        reply.bytes = bytes;
        return 1;
    }
    if (bytes != request->bytes - MT_ARGUMENT_BYTES) return 0;
    for (uint32_t i = 0; i < bytes; i++) data[i] = request->payload[MT_ARGUMENT_BYTES + i];
    return 1;
}

static void digest(const mt_buffer *buffer, uint32_t top_exponent) {
    static uint32_t sums[MT_DIGEST_WORDS];
    answer(mt_digest_floats(buffer, top_exponent, sums));
    for (int i = 0; i < MT_DIGEST_WORDS; i++) answer(sums[i]);
}

/* Returns 0 if the request makes no sense. */
static int carry_out(const mt_frame *request) {
    if (request->bytes < MT_ARGUMENT_BYTES || mt_get_word(request->payload) >= mt_program_count) return 0;
    const mt_program *program = &mt_programs[mt_get_word(request->payload)];
    uint32_t which = mt_get_word(request->payload + 4);
    uint32_t first = mt_get_word(request->payload + 8), second = mt_get_word(request->payload + 12);

    if (request->kind == MT_RESET) {
        program->reset();
        return 1;
    }
    if (request->kind == MT_RUN) {
        if (which != MT_WHOLE_PROGRAM && which >= program->step_count) return 0;
        if (!repeats_last_run(program, which, first)) mt_expected_slow_ticks = UINT32_MAX;
        run(program, which, first);
        return 1;
    }
    if (which >= program->buffer_count) return 0;
    const mt_buffer *buffer = &program->buffers[which];
    switch (request->kind) {
    case MT_WRITE:
    case MT_READ:
        return transfer(request, buffer, first, second);
    case MT_FILL:
        mt_fill_randomly(buffer, first, second);
        return 1;
    case MT_CHECKSUM: {
        uint32_t crc = 0;
        if (!fits(which, first, program->buffer_count)) return 0;
        for (; first--; buffer++) crc = mt_crc32(crc, buffer->data, buffer->bytes);
        answer(crc);
        return 1;
    }
    case MT_DIGEST:
        if ((uintptr_t)buffer->data % 4) return 0;
        digest(buffer, first);
        return 1;
    }
    return 0;
}

void mt_serve(void) {
    int is_greeted = 0;
    mt_link_start();
    for (;;) {
        mt_frame request;
        if (!mt_link_receive(&request)) {
            mt_link_send(&(mt_frame){0, MT_DAMAGED, 0, 0});
            continue;
        }
        if (request.kind >= MT_DONE) continue; /* An echo, from a terminal that is not yet raw. */
        if (request.kind == MT_HELLO || !is_greeted || request.sequence != reply.sequence) {
            reply = (mt_frame){request.sequence, MT_DONE, 0, reply_words};
            is_greeted |= request.kind == MT_HELLO;
            if (request.kind == MT_HELLO) greet();
            else if (!is_greeted) reply.kind = MT_NOT_GREETED;
            else if (!carry_out(&request)) reply.kind = MT_REFUSED;
        }
        mt_link_send(&reply);
    }
}

void mt_report_fault(mt_fault fault, uint32_t pc, uint32_t status, uint32_t address) {
    mt_link_start(); /* The faulty code may have written over anything in RAM. */
    reply = (mt_frame){0, MT_FAULT, 0, reply_words};
    answer(fault);
    answer(pc);
    answer(status);
    answer(address);
    mt_link_send(&reply);
    mt_platform_restart();
}
