/* The parsers of server-sent events and of WebSocket frames. */
#include "http/sse.h"
#include "http/websocket_frame.h"

#include <string.h>

#define BYTES(literal) literal, sizeof(literal) - 1
#define MESSAGE_MAX_BYTES 24

static const size_t steps[] = { SIZE_MAX, 1 };

/* "name/id/data;" for each event, and "!" for a failure. */
static char *describe_events(const char *text, size_t size, size_t step)
{
    g_autoptr(SseParser) parser = sse_parser_new(MESSAGE_MAX_BYTES);
    GString *out = g_string_new(NULL);
    for (size_t done = 0; done < size; done += MIN(step, size - done)) {
        if (!sse_parser_feed(parser, text + done, MIN(step, size - done), NULL))
            return g_string_free(g_string_append_c(out, '!'), FALSE);
        for (const SseEvent *event = sse_parser_next(parser); event; event = sse_parser_next(parser))
            g_string_append_printf(out, "%s/%s/%s;", event->name, event->id ? event->id : "", event->data);
    }
    return g_string_free(out, FALSE);
}

static void test_event_parser(void)
{
    static const struct {
        const char *text;
        size_t size;
        const char *events;
    } cases[] = {
        { BYTES("event: a\nid: 7\ndata: x\n\ndata:y\n\n"), "a/7/x;message//y;" },
        { BYTES("data: a\r\ndata\rdata:  b\r\n\r\n"), "message//a\n\n b;" },
        { BYTES("\xef\xbb\xbf"
                "data: a:b\n\n"),
          "message//a:b;" },
        { BYTES(": keepalive\n: keepalive\n: keepalive\nretry: 1\ndata: a\n\n"), "message//a;" },
        { BYTES("event: lost\n\ndata: a\n\ndata: unfinished\n"), "message//a;" },
        { BYTES("data: 0123456789\ndata: 0123456789\n\n"), "!" },
        { BYTES(": a comment that never seems to end"), "!" },
        { BYTES("data: a\0b\n\n"), "!" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(steps); j++) {
            g_autofree char *events = describe_events(cases[i].text, cases[i].size, steps[j]);
            g_assert_cmpstr(events, ==, cases[i].events);
        }
    }
}

static void test_event_format(void)
{
    g_autoptr(GString) out = g_string_new(NULL);
    g_assert_true(sse_format(out, &(SseEvent){ "a", "1", "x\r\n\revent: y\n" }, NULL));
    g_assert_cmpstr(out->str, ==, "event: a\nid: 1\ndata: x\ndata: \ndata: event: y\ndata: \n\n");
    g_assert_false(sse_format(out, &(SseEvent){ "a\ndata: b", NULL, "" }, NULL));
    g_assert_false(sse_format(out, &(SseEvent){ NULL, "1\r", "" }, NULL));
}

/* "type/close code/data;" for each message, and "!" with the close code for a failure. */
static char *describe_frames(bool from_client, const char *bytes, size_t size, size_t step)
{
    g_autoptr(WebSocketParser) parser = websocket_parser_new(from_client, MESSAGE_MAX_BYTES);
    GString *out = g_string_new(NULL);
    for (size_t done = 0; done < size;) {
        const WebSocketMessage *message;
        ssize_t used = websocket_parser_feed(parser, bytes + done, MIN(step, size - done), &message, NULL);
        if (used < 0) {
            g_string_append_printf(out, "!%d", websocket_parser_close_code(parser));
            break;
        }
        if (message)
            g_string_append_printf(out, "%d/%d/%s;", message->type, message->close_code, message->data);
        done += (size_t)used;
    }
    return g_string_free(out, FALSE);
}

static void test_frame_parser(void)
{
    static const struct {
        const char *bytes;
        size_t size;
        const char *messages;
        bool from_client;
    } cases[] = {
        /* The first two are examples from RFC 6455. */
        { BYTES("\x81\x05Hello"), "1/0/Hello;" },
        { BYTES("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"), "1/0/Hello;", true },
        { BYTES("\x01\x01\xc3\x89\x01p\x00\x00\x80\x01\xa9\x82\x00"), "9/0/p;1/0/\xc3\xa9;2/0/;" },
        { BYTES("\x81\x03x\0y"), "1/0/x;" },
        { BYTES("\x82\x01\xff"), "2/0/\xff;" },
        { BYTES("\x88\x04\x03\xe8ok"), "8/1000/ok;" },
        { BYTES("\x88\x00"), "8/1005/;" },
        { BYTES("\x81\x01x"), "!1002", true },
        { BYTES("\x81\x80\0\0\0\0"), "!1002" },
        { BYTES("\xc1\x00"), "!1002" },
        { BYTES("\x83\x00"), "!1002" },
        { BYTES("\x8b\x00"), "!1002" },
        { BYTES("\x09\x00"), "!1002" },
        { BYTES("\x89\x7e\x00\x7e"), "!1002" },
        { BYTES("\x80\x00"), "!1002" },
        { BYTES("\x01\x00\x81\x00"), "!1002" },
        { BYTES("\x88\x01x"), "!1002" },
        { BYTES("\x88\x02\x03\xed"), "!1002" },
        { BYTES("\x88\x03\x03\xe8\xff"), "!1007" },
        { BYTES("\x81\x03\xed\xa0\x80"), "!1007" },
        { BYTES("\x81\x02\0\xc3"), "!1007" },
        { BYTES("\x82\x19"), "!1009" },
        { BYTES("\x02\x01x\x80\x18"), "!1009" },
        { BYTES("\x02\x01x\x80\x7f\xff\xff\xff\xff\xff\xff\xff\xff"), "!1009" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(steps); j++) {
            g_autofree char *messages =
                describe_frames(cases[i].from_client, cases[i].bytes, cases[i].size, steps[j]);
            g_assert_cmpstr(messages, ==, cases[i].messages);
        }
    }
}

static void test_frame_format(void)
{
    static const struct {
        size_t payload_size;
        const char *header;
        size_t header_size;
    } cases[] = {
        { 0, BYTES("\x82\x00") },
        { 125, BYTES("\x82\x7d") },
        { 126, BYTES("\x82\x7e\x00\x7e") },
        { 65535, BYTES("\x82\x7e\xff\xff") },
        { 65536, BYTES("\x82\x7f\0\0\0\0\0\x01\0\0") },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *payload = g_strnfill(cases[i].payload_size, 'x');
        g_autoptr(GString) frame = g_string_new(NULL);
        websocket_frame_format(frame, WEBSOCKET_BINARY, payload, cases[i].payload_size, NULL);
        g_assert_cmpmem(frame->str, frame->len - cases[i].payload_size, cases[i].header,
                        cases[i].header_size);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/sse/parser", test_event_parser);
    g_test_add_func("/sse/format", test_event_format);
    g_test_add_func("/websocket/parser", test_frame_parser);
    g_test_add_func("/websocket/format", test_frame_format);
    return g_test_run();
}
