/* Loaded by a stock TVM RPC server on Linux. It runs the uploaded firmware as a child process,
 * since a crash in the server's own would take it off the tracker for good. It answers the
 * requests in rpc.py, and gets the C library from the server, so it needs no headers. */
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int32_t type;
    uint32_t small_length;
    union {
        void *pointer;
        char small[8];
    } value;
} Any;

typedef struct {
    const char *data;
    size_t size;
} Bytes;

typedef struct {
    int file;
    short events, returned;
} Poll;

enum { BYTES_POINTER = 9, SMALL_BYTES = 12, OBJECT_HEADER_BYTES = 24 };
enum { AF_UNIX = 1, SOCK_STREAM = 1, POLLIN = 1, SIGKILL = 9, PR_SET_PDEATHSIG = 1 };
enum { MSG_DONTWAIT = 0x40, MSG_NOSIGNAL = 0x4000 };
enum { ALIVE, STOPPED, REQUEST_HEADER_BYTES = 5 };

int TVMFFIBytesFromByteArray(const Bytes *bytes, Any *result);
int socketpair(int, int, int, int *), fork(void), dup2(int, int), close(int), chmod(const char *, unsigned);
int execl(const char *, const char *, ...), kill(int, int), waitpid(int, int *, int), prctl(int, ...);
int poll(Poll *, unsigned long, int), open(const char *, int, ...), snprintf(char *, size_t, const char *, ...);
long read(int, void *, size_t), send(int, const void *, size_t, int);
void _exit(int);

static int child, channel;
static char reply[65536];

static int stop(void) {
    int status = 0;
    if (child > 0) {
        kill(child, SIGKILL);
        waitpid(child, &status, 0);
        close(channel);
    }
    child = 0;
    return status;
}

static void start(void) {
    int ends[2];
    stop();
    chmod("firmware", 0700);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) return;
    if ((child = fork()) == 0) {
        prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
        dup2(ends[1], 0);
        dup2(ends[1], 1);
        for (int file = 3; file < 256; file++) close(file);
        execl("./firmware", "firmware", (char *)0);
        _exit(127);
    }
    close(ends[1]);
    channel = ends[0];
}

static long exchange(const char *data, size_t size, int milliseconds) {
    Poll wanted = {channel, POLLIN, 0};
    if (child > 0) {
        /* Hung firmware stops reading. What does not fit is dropped, and the link deals with it. */
        send(channel, data, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (poll(&wanted, 1, milliseconds) < 1) return 0;
        long count = read(channel, reply + 1, sizeof reply - 1);
        if (count > 0) return count;
    }
    int status = stop();
    reply[0] = STOPPED;
    return snprintf(reply + 1, 80, "Its process ended with signal %d, status %d.", status & 127, status >> 8 & 255);
}

static long read_file(const char *path) {
    int file = open(path, 0);
    long size = 0, count;
    if (file < 0) return 0;
    while ((count = read(file, reply + 1 + size, sizeof reply - 1 - size)) > 0) size += count;
    close(file);
    return size;
}

int __tvm_ffi_answer(void *self, const Any *arguments, int32_t count, Any *result) {
    (void)self, (void)count;
    Bytes request = {arguments->value.small, arguments->small_length};
    if (arguments->type != SMALL_BYTES) {
        size_t skipped = arguments->type == BYTES_POINTER ? 0 : OBJECT_HEADER_BYTES;
        request = *(Bytes *)((char *)arguments->value.pointer + skipped);
    }
    const uint8_t *header = (const uint8_t *)request.data;
    const char *data = request.data + REQUEST_HEADER_BYTES;
    long size = 0;
    reply[0] = ALIVE;
    if (header[0] == 'R') start();
    if (header[0] == 'F') size = read_file(data);
    if (header[0] == 'X') size = exchange(data, request.size - REQUEST_HEADER_BYTES, header[1] | header[2] << 8 | header[3] << 16);
    return TVMFFIBytesFromByteArray(&(Bytes){reply, 1 + size}, result);
}
