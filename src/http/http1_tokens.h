/* Splits an HTTP/1 head with whichever library the distribution has: llhttp, or else http-parser. The two
 * tolerate different faults, so the rules that matter are applied to the result, in http1_head.c. */
#pragma once

#include "http/message.h"

typedef struct {
    char *data;
    size_t size;
} Http1Span;

typedef struct {
    const char *method; /* static */
    Http1Span target;
    int status;
    size_t field_count;
    struct {
        Http1Span name, value; /* an empty value may have no `data` */
    } fields[HTTP_HEADERS_MAX];
} Http1Tokens;

typedef enum {
    HTTP1_SPLIT_OK,
    HTTP1_SPLIT_UNKNOWN_METHOD,
    HTTP1_SPLIT_BAD_FIRST_LINE,
    HTTP1_SPLIT_BAD_FIELD,
    HTTP1_SPLIT_BAD_FRAMING,
} Http1SplitResult;

/* `lines` is the first line and at most HTTP_HEADERS_MAX more, without the empty one that ends the head.
 * The spans point into it. */
Http1SplitResult http1_split(bool is_request, char *lines, size_t size, Http1Tokens *tokens);
