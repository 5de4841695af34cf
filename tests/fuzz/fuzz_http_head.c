/* A request that is accepted must mean the same once it is written out again. */
#include "fuzz.h"
#include "http/http1.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_auto(Http1Head) response = { 0 };
    http1_head_feed(&response, (const char *)data, size, NULL);
    g_assert(!response.complete || (response.status >= 100 && response.status <= 999));

    g_auto(Http1Head) head = { .is_request = true };
    if (http1_head_feed(&head, (const char *)data, size, NULL) < 0 || !head.complete)
        return 0;
    g_autoptr(GString) text = g_string_new(NULL);
    g_assert(http1_format_request_line(text, head.method, head.target, NULL));
    g_assert(http1_format_headers(text, &head.headers, NULL));
    http1_format_framing(text, head.framing, head.body_size);
    g_string_append(text, http_headers_get(&head.headers, "Host") ? "\r\n" : "Host: h\r\n\r\n");

    g_auto(Http1Head) again = { .is_request = true };
    ssize_t used = http1_head_feed(&again, text->str, text->len, NULL);
    if (again.refusal_status == 414 || again.refusal_status == 431)
        return 0;
    g_assert(used == (ssize_t)text->len && again.complete && again.body_size == head.body_size);
    g_assert(g_str_equal(again.method, head.method) && g_str_equal(again.target, head.target));
    return 0;
}
