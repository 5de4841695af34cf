/* What a guest says first on a connection. The bytes are only looked at, and stay in the socket. */
#pragma once

#include "gateway/hello.h"
#include "gateway/web.h"

/* From the first byte to the last. */
#define GREETING_TIMEOUT_MS (30 * MS_PER_SECOND)

typedef struct {
    Opening opening; /* UNDECIDED if it stalled or broke */
    bool silent;     /* not one byte came */
    HelloResult hello;
    HostName name; /* if that is HELLO_NAMED */
} Greeting;

/* Waits for the first byte until `patience` ends, and for the rest under `ctx`. The end of the stream counts
 * as an OTHER opening, unless it cuts short what might be HTTP or TLS. */
Greeting greeting_await(const Ctx *patience, const Ctx *ctx, int fd);
