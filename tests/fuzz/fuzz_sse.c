/* An event that is parsed must be the same once it is written and parsed again. */
#include "fuzz.h"
#include "http/sse.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(SseParser) parser = sse_parser_new(300);
    for (size_t done = 0; done < size && sse_parser_feed(parser, data + done, MIN(7, size - done), NULL);)
        done += 7;

    g_autoptr(SseParser) second = sse_parser_new(SIZE_MAX);
    for (const SseEvent *event = sse_parser_next(parser); event; event = sse_parser_next(parser)) {
        g_autoptr(GString) text = g_string_new(NULL);
        g_assert(sse_format(text, event, NULL) && sse_parser_feed(second, text->str, text->len, NULL));
        const SseEvent *again = sse_parser_next(second);
        g_assert(again && g_str_equal(again->name, event->name) && g_str_equal(again->data, event->data));
        g_assert(g_strcmp0(again->id, event->id) == 0 && !sse_parser_next(second));
    }
    return 0;
}
