/* The first byte chooses the side and the size of the pieces. */
#include "fuzz.h"
#include "http/websocket_frame.h"

#define MESSAGE_MAX_BYTES 300

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    g_autoptr(WebSocketParser) parser = websocket_parser_new(data[0] & 1, MESSAGE_MAX_BYTES);
    size_t step = 1 + data[0] / 2U;
    for (size_t done = 1; done < size;) {
        const WebSocketMessage *message;
        ssize_t used = websocket_parser_feed(parser, data + done, MIN(step, size - done), &message, NULL);
        if (used < 0)
            break;
        g_assert(used > 0);
        g_assert(!message || (message->size <= MESSAGE_MAX_BYTES && message->data[message->size] == '\0'));
        g_assert(!message || message->type != WEBSOCKET_TEXT || g_utf8_validate(message->data, -1, NULL));
        done += (size_t)used;
    }
    return 0;
}
