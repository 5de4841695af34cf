#include "http/websocket_frame.h"

#include <string.h>

#define FINAL_BIT 0x80
#define RESERVED_BITS 0x70
#define CONTROL_BIT 0x08
#define OPCODE_BITS 0x0f
#define CONTINUATION 0

#define MASK_BIT 0x80
#define SIZE_BITS 0x7f
#define SIZE_IN_2_BYTES 126
#define SIZE_IN_8_BYTES 127

#define MASK_BYTES 4
#define HEADER_MAX_BYTES (2 + 8 + MASK_BYTES)

struct WebSocketParser {
    bool from_client;
    size_t max_message_bytes;
    int close_code;

    /* The frame in progress. */
    uint8_t header[HEADER_MAX_BYTES];
    size_t header_used;
    uint64_t payload_size, payload_used;

    /* A control frame may come between the fragments of a message. Each buffer is NULL when not in use. */
    WebSocketType fragments_type;
    GString *fragments, *control, *lent;
    WebSocketMessage message;
};

static void append_masked(GString *out, const void *data, size_t size, const uint8_t *mask, uint64_t offset)
{
    g_string_append_len(out, data, (gssize)size);
    uint8_t *added = (uint8_t *)out->str + out->len - size;
    for (size_t i = 0; mask && i < size; i++)
        added[i] ^= mask[(offset + i) % MASK_BYTES];
}

static size_t extra_size_bytes(uint8_t size_code)
{
    return size_code == SIZE_IN_8_BYTES ? 8 : size_code == SIZE_IN_2_BYTES ? 2 : 0;
}

void websocket_frame_format(GString *out, WebSocketType type, const void *data, size_t size,
                            const uint8_t *mask)
{
    uint8_t size_code = size > UINT16_MAX ? SIZE_IN_8_BYTES : (uint8_t)MIN(size, SIZE_IN_2_BYTES);
    g_string_append_c(out, (char)(FINAL_BIT | type));
    g_string_append_c(out, (char)(size_code | (mask ? MASK_BIT : 0)));
    for (size_t i = extra_size_bytes(size_code); i-- > 0;)
        g_string_append_c(out, (char)((uint64_t)size >> (8 * i)));
    if (mask)
        g_string_append_len(out, (const char *)mask, MASK_BYTES);
    append_masked(out, data, size, mask, 0);
}

WebSocketParser *websocket_parser_new(bool from_client, size_t max_message_bytes)
{
    WebSocketParser *parser = g_new0(WebSocketParser, 1);
    parser->from_client = from_client;
    parser->max_message_bytes = max_message_bytes;
    return parser;
}

static void buffer_clear(GString **buffer)
{
    if (*buffer)
        g_string_free(g_steal_pointer(buffer), TRUE);
}

void websocket_parser_free(WebSocketParser *parser)
{
    buffer_clear(&parser->fragments);
    buffer_clear(&parser->control);
    buffer_clear(&parser->lent);
    g_free(parser);
}

int websocket_parser_close_code(const WebSocketParser *parser)
{
    return parser->close_code;
}

static bool refuse(WebSocketParser *parser, int close_code, const char *reason, GError **error)
{
    parser->close_code = close_code;
    return fail(error, BERTH_ERROR_PROTOCOL, "%s", reason);
}

/* As far as the bytes so far tell. */
static size_t header_size(const WebSocketParser *parser)
{
    if (parser->header_used < 2)
        return 2;
    return 2 + extra_size_bytes(parser->header[1] & SIZE_BITS) +
           (parser->header[1] & MASK_BIT ? MASK_BYTES : 0);
}

static const char *header_fault(const WebSocketParser *parser)
{
    uint8_t first = parser->header[0], opcode = first & OPCODE_BITS;
    if (first & RESERVED_BITS)
        return "a frame uses an extension that was not agreed";
    if ((bool)(parser->header[1] & MASK_BIT) != parser->from_client)
        return "a client must mask its frames, and a server must not";
    if (opcode > (opcode & CONTROL_BIT ? WEBSOCKET_PONG : WEBSOCKET_BINARY))
        return "a frame has an unknown opcode";
    if (opcode & CONTROL_BIT)
        return first & FINAL_BIT && parser->payload_size <= WEBSOCKET_CONTROL_MAX_BYTES
                   ? NULL
                   : "a control frame is fragmented or longer than 125 bytes";
    return (opcode == CONTINUATION) == (parser->fragments != NULL)
               ? NULL
               : "the fragments of a message are out of order";
}

static bool start_frame(WebSocketParser *parser, GError **error)
{
    uint8_t opcode = parser->header[0] & OPCODE_BITS, size_code = parser->header[1] & SIZE_BITS;
    size_t extra = extra_size_bytes(size_code);
    parser->payload_size = extra ? 0 : size_code;
    parser->payload_used = 0;
    for (size_t i = 0; i < extra; i++)
        parser->payload_size = parser->payload_size << 8 | parser->header[2 + i];

    const char *fault = header_fault(parser);
    if (fault)
        return refuse(parser, WEBSOCKET_CLOSE_PROTOCOL, fault, error);
    if (opcode & CONTROL_BIT) {
        parser->control = g_string_new(NULL);
        return true;
    }
    if (opcode != CONTINUATION) {
        parser->fragments = g_string_new(NULL);
        parser->fragments_type = opcode;
    }
    if (parser->payload_size <= parser->max_message_bytes - parser->fragments->len)
        return true;
    parser->close_code = WEBSOCKET_CLOSE_TOO_LARGE;
    return fail(error, BERTH_ERROR_TOO_LARGE, "a message is larger than the limit of %zu bytes",
                parser->max_message_bytes);
}

/* Unlike GLib's check, this lets NULs through. */
static bool is_utf8(const char *text, size_t size)
{
    const char *end = text + size, *stop;
    for (; !g_utf8_validate_len(text, (gsize)(end - text), &stop); text = stop + 1)
        if (*stop)
            return false;
    return true;
}

static bool take_close_code(WebSocketMessage *message)
{
    message->close_code = WEBSOCKET_CLOSE_NO_CODE;
    if (message->size < 2)
        return message->size == 0;
    int code = (uint8_t)message->data[0] << 8 | (uint8_t)message->data[1];
    *message = (WebSocketMessage){ WEBSOCKET_CLOSE, message->data + 2, message->size - 2, code };
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) || (code >= 3000 && code <= 4999);
}

static bool end_message(WebSocketParser *parser, GError **error)
{
    WebSocketType type = parser->control ? parser->header[0] & OPCODE_BITS : parser->fragments_type;
    parser->lent = parser->control ? g_steal_pointer(&parser->control) : g_steal_pointer(&parser->fragments);
    WebSocketMessage *message = &parser->message;
    *message = (WebSocketMessage){ type, parser->lent->str, parser->lent->len };

    if (type == WEBSOCKET_CLOSE && !take_close_code(message))
        return refuse(parser, WEBSOCKET_CLOSE_PROTOCOL, "a close frame has an invalid code", error);
    if ((type == WEBSOCKET_TEXT || type == WEBSOCKET_CLOSE) && !is_utf8(message->data, message->size))
        return refuse(parser, WEBSOCKET_CLOSE_BAD_DATA, "a text message is not UTF-8", error);
    return true;
}

static size_t take_payload(WebSocketParser *parser, const uint8_t *data, size_t size)
{
    size = MIN(size, parser->payload_size - parser->payload_used);
    const uint8_t *mask = parser->from_client ? parser->header + parser->header_used - MASK_BYTES : NULL;
    append_masked(parser->control ? parser->control : parser->fragments, data, size, mask,
                  parser->payload_used);
    parser->payload_used += size;
    return size;
}

ssize_t websocket_parser_feed(WebSocketParser *parser, const void *data, size_t size,
                              const WebSocketMessage **message, GError **error)
{
    buffer_clear(&parser->lent);
    *message = NULL;
    const uint8_t *bytes = data;
    size_t used = 0;
    while (used < size && !*message) {
        if (parser->header_used < header_size(parser)) {
            parser->header[parser->header_used++] = bytes[used++];
            if (parser->header_used < header_size(parser))
                continue;
            if (!start_frame(parser, error))
                return -1;
        }
        used += take_payload(parser, bytes + used, size - used);
        if (parser->payload_used < parser->payload_size)
            continue;

        parser->header_used = 0;
        if (!(parser->header[0] & FINAL_BIT))
            continue;
        if (!end_message(parser, error))
            return -1;
        *message = &parser->message;
    }
    return (ssize_t)used;
}
