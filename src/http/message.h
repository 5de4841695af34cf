/* The heads of requests and responses, in no particular version of HTTP.
 *
 * Framing belongs to this layer: in a head that is sent, `body_size` decides it, and any Content-Length or
 * Transfer-Encoding among the headers is left out. */
#pragma once

#include "http/headers.h"

#include <stdint.h>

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

/* "Not Found", or "" for a status that has no name. */
const char *http_status_text(int status);
