#include "gateway/greeting.h"

#include "http/message.h"

#include <string.h>
#include <sys/socket.h>

#define LINE_END "\r\n"

/* Makes poll() wait until this many bytes are there. */
static void set_low_water(int fd, size_t size)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ (int)size }, sizeof(int));
}

/* `data` has room for a LINE_END more. */
static void classify(Greeting *greeting, uint8_t *data, size_t size, bool ended)
{
    greeting->opening = size > 0 ? opening_classify(data, size) : OPENING_OTHER;
    /* Some servers take the end of the stream for the end of a line. */
    if (greeting->opening == OPENING_UNDECIDED && ended) {
        memcpy(data + size, LINE_END, sizeof LINE_END);
        size_t longer = MIN(size + strlen(LINE_END), HTTP_HEAD_MAX_BYTES);
        greeting->opening = opening_classify(data, longer) == OPENING_OTHER ? OPENING_OTHER : OPENING_HTTP;
    }
    if (greeting->opening != OPENING_TLS)
        return;
    greeting->hello = hello_parse(data, size, &greeting->name);
    if (greeting->hello == HELLO_INCOMPLETE)
        greeting->opening = OPENING_UNDECIDED;
}

Greeting greeting_await(const Ctx *patience, const Ctx *ctx, int fd)
{
    Greeting greeting = { .silent = true };
    struct pollfd guest = { .fd = fd, .events = POLLIN | POLLRDHUP };
    if (!ctx_poll(patience, &guest, 1, NULL))
        return greeting;

    Ctx limited = ctx_with_timeout(ctx, GREETING_TIMEOUT_MS);
    g_autofree uint8_t *data = g_malloc(HTTP_HEAD_MAX_BYTES + sizeof LINE_END);
    size_t awaited = 1;
    do {
        bool ended = guest.revents & POLLRDHUP;
        ssize_t seen = recv(fd, data, HTTP_HEAD_MAX_BYTES, MSG_PEEK);
        /* Readable with nothing new: the socket's buffer is full of scraps, or holds urgent data. */
        if (seen < 0 || ((size_t)seen < awaited && !ended))
            break;
        greeting.silent = seen == 0;
        classify(&greeting, data, (size_t)seen, ended);
        if (greeting.opening != OPENING_UNDECIDED || ended)
            break;
        awaited = (size_t)seen + 1;
        set_low_water(fd, awaited);
    } while (ctx_poll(&limited, &guest, 1, NULL));
    if (awaited > 1)
        set_low_water(fd, 1);
    return greeting;
}
