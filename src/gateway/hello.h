/* Finds the server's name in a TLS ClientHello. Does no I/O. */
#pragma once

#include "gateway/name.h"

/* With the headers of the records that carry it. */
#define HELLO_MAX_BYTES (32 * 1024UL)

typedef enum {
    HELLO_INCOMPLETE,
    HELLO_MALFORMED, /* or too long, or it could be read as naming two hosts */
    HELLO_NAMELESS,
    HELLO_NAMED,
} HelloResult;

/* `data` is all that the client has sent. Of an encrypted hello, the outer name counts. */
HelloResult hello_parse(const uint8_t *data, size_t size, HostName *name);
