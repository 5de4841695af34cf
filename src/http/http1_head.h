/* Parses the head of an HTTP/1 message, and does no I/O.
 *
 * Whatever two parsers could read in different ways is refused, so that a proxy in front of Berth, or a
 * server behind it, cannot be made to see another request than Berth saw. */
#pragma once

#include "http/http1_body.h"
#include "http/message.h"

/* Starts zeroed but for `is_request`. */
typedef struct {
    bool is_request;
    GString *text; /* what has arrived, until the head is complete */
    size_t line_count;

    bool complete;
    const char *method;
    char *target;
    int status;
    bool is_1_0;
    HttpHeaders headers;
    Http1Framing framing; /* by the headers alone */
    int64_t body_size;
    bool expects_continue;

    int refusal_status; /* after a failure: what to answer such a request with */
} Http1Head;

/* Takes bytes up to the end of the head, and returns how many. Fails with PROTOCOL. */
ssize_t http1_head_feed(Http1Head *head, const char *data, size_t size, GError **error);
/* Whether the sender is willing to go on to another message. */
bool http1_head_keeps_alive(const Http1Head *head);
void http1_head_clear(Http1Head *head);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Http1Head, http1_head_clear)
