/* The heads of requests and responses, in no particular version of HTTP.
 *
 * Framing belongs to this layer: in a head that is sent, `body_size` decides it, and any Content-Length or
 * Transfer-Encoding among the headers is left out. */
#pragma once

#include "base/ctx.h"
#include "http/headers.h"

#include <sys/types.h>

#define HTTP_SIZE_UNKNOWN INT64_C(-1)

/* The first line and the headers of one message. */
#define HTTP_HEAD_MAX_BYTES (64 * 1024UL)
#define HTTP_HEADERS_MAX 128

typedef struct {
    const char *method;
    const char *target; /* "/path?query", percent-encoded, in printable ASCII */
    const HttpHeaders *headers;
    int64_t body_size; /* 0 for no body, or HTTP_SIZE_UNKNOWN */
} HttpRequest;

typedef struct {
    int status;
    const HttpHeaders *headers;
    int64_t body_size;
} HttpResponse;

/* Some of a body, which may be no bytes at all. */
typedef struct {
    const void *data;
    size_t size;
    bool last;
    const HttpHeaders *trailers; /* of the last, or NULL. HTTP/1 drops them unless the size was unknown */
} HttpPiece;

/* "Not Found", or "" for a status that has no name. */
const char *http_status_text(int status);
/* Whether `text` can be a request's target. */
bool http_is_target(const char *text);
/* False for the statuses that never have a body. */
bool http_status_has_body(int status);

typedef struct {
    char text[32];
} HttpDate;

HttpDate http_date_now(void);

/* At least one byte of a body, 0 at its end, or -1. */
typedef ssize_t HttpReadFunc(void *source, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
/* A whole body, followed by a NUL that its size leaves out. Fails with TOO_LARGE. */
GBytes *http_body_collect(HttpReadFunc *func, void *source, const Ctx *ctx, size_t max_bytes, GError **error);
