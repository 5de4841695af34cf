/* Follows the framing of an HTTP/1 body, and does no I/O.
 *
 * Only the framing passes through it, so payload can go from the socket straight to the reader's buffer.
 * The parsing libraries are not used here: http-parser lets a bare LF into a chunk's first line. */
#pragma once

#include "http/headers.h"

#include <stdint.h>
#include <sys/types.h>

/* What may lie between two pieces of payload: a chunk's size and extensions, or all the trailers. */
#define HTTP1_FRAMING_MAX_BYTES 8192

typedef enum {
    HTTP1_SIZED,
    HTTP1_CHUNKED,
    HTTP1_UNTIL_CLOSE,
} Http1Framing;

typedef enum {
    HTTP1_BODY_DONE,
    HTTP1_BODY_PAYLOAD,
    HTTP1_BODY_PAYLOAD_END,
    HTTP1_BODY_SIZE_START,
    HTTP1_BODY_SIZE,
    HTTP1_BODY_EXTENSION,
    HTTP1_BODY_TRAILER_START,
    HTTP1_BODY_TRAILER,
    HTTP1_BODY_LINE_FEED,
} Http1BodyState;

typedef struct {
    Http1Framing framing;
    Http1BodyState state, after_line;
    uint64_t left; /* in state PAYLOAD: how many of the next bytes are payload */
    size_t framing_bytes;
    GString *trailer_lines; /* if the caller lends one, the trailers are appended to it */
} Http1Body;

/* `size` matters only to HTTP1_SIZED. */
Http1Body http1_body_start(Http1Framing framing, int64_t size);
/* Takes bytes until the state is PAYLOAD or DONE, and returns how many. Extensions are dropped.
 * Fails with PROTOCOL. */
ssize_t http1_body_take_framing(Http1Body *body, const char *data, size_t size, GError **error);
/* Records that this much of `left` was read. */
void http1_body_take_payload(Http1Body *body, size_t size);
/* Adds the fields of `trailer_lines`, once the body is DONE. Fails with PROTOCOL. */
bool http1_body_parse_trailers(const Http1Body *body, HttpHeaders *trailers, GError **error);
