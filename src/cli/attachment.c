#include "cli/attachment.h"

#include "base/io.h"
#include "http/sse.h"
#include "http/websocket.h"

#include <string.h>

#define EVENT_MAX_BYTES (4 * MIB)
#define READ_BYTES (64 * KIB)
#define ATTACH_TIMEOUT_MS (30 * MS_PER_SECOND)

struct Attachment {
    HttpClient *http;
    WebSocket *socket; /* one of these two */
    SseParser *parser;
};

static bool open_events(Attachment *attachment, Remote *remote, const Ctx *ctx, const char *target,
                        const json_t *command, GError **error)
{
    attachment->parser = sse_parser_new(EVENT_MAX_BYTES);
    return remote_request(remote, ctx, "POST", target, command, SSE_CONTENT_TYPE, error);
}

static bool open_socket(Attachment *attachment, Remote *remote, const Ctx *parent, const char *target,
                        const json_t *command, GError **error)
{
    g_autoptr(json_t) created = remote_call(remote, parent, "POST", target, command, error);
    if (!created)
        return false;
    const json_t *attach = json_object_get(created, "attach");

    Ctx ctx = ctx_with_timeout(parent, ATTACH_TIMEOUT_MS);
    const HttpResponse *refusal = NULL;
    g_autoptr(GError) cause = NULL;
    attachment->socket = websocket_connect(remote->http, &ctx, json_text(attach, "url"), NULL,
                                           EVENT_MAX_BYTES, &refusal, &cause);
    if (!attachment->socket)
        return refusal ? remote_fail_response(remote, &ctx, refusal, error) : fail_with(error, cause);
    g_autoptr(json_t) greeting = json_pack("{ssss}", "type", "attach", "token", json_text(attach, "token"));
    return attachment_send(attachment, &ctx, greeting, error);
}

Attachment *attachment_open(Remote *remote, const Ctx *ctx, const char *sandbox_id, const json_t *command,
                            GError **error)
{
    g_autoptr(Attachment) attachment = g_new0(Attachment, 1);
    attachment->http = remote->http;
    g_autofree char *target = g_strdup_printf("/v1/sandboxes/%s/commands", sandbox_id);
    bool takes_input = json_is_true(json_object_get(command, "stdin")) || json_object_get(command, "pty");
    bool opened = takes_input ? open_socket(attachment, remote, ctx, target, command, error)
                              : open_events(attachment, remote, ctx, target, command, error);
    return opened ? g_steal_pointer(&attachment) : NULL;
}

void attachment_free(Attachment *attachment)
{
    g_clear_pointer(&attachment->socket, websocket_free);
    g_clear_pointer(&attachment->parser, sse_parser_free);
    g_free(attachment);
}

static const char *next_event_text(Attachment *attachment, const Ctx *ctx, GError **error)
{
    const SseEvent *event;
    while (!(event = sse_parser_next(attachment->parser))) {
        char buffer[READ_BYTES];
        ssize_t got = http_client_read(attachment->http, ctx, buffer, sizeof buffer, error);
        if (got == 0)
            fail(error, BERTH_ERROR_CLOSED, "the server ended the stream");
        if (got <= 0 || !sse_parser_feed(attachment->parser, buffer, (size_t)got, error))
            return NULL;
    }
    return event->data;
}

static const char *next_socket_text(Attachment *attachment, const Ctx *ctx, GError **error)
{
    const WebSocketMessage *message = websocket_receive(attachment->socket, ctx, error);
    if (message && message->type == WEBSOCKET_CLOSE)
        return fail_null(error, BERTH_ERROR_CLOSED, "the server ended the stream%s%s",
                         message->size ? ": " : "", message->data);
    return message ? message->data : NULL;
}

json_t *attachment_next(Attachment *attachment, const Ctx *ctx, GError **error)
{
    const char *text = attachment->socket ? next_socket_text(attachment, ctx, error)
                                          : next_event_text(attachment, ctx, error);
    if (!text) {
        fail_prefix(error, "lost the command");
        return NULL;
    }
    g_autoptr(json_t) event = json_loads(text, 0, NULL);
    if (!json_is_object(event))
        return fail_null(error, BERTH_ERROR_PROTOCOL, "the server sent an event that is not a JSON object");
    if (strcmp(json_text(event, "type"), "error") == 0) {
        remote_fail_object(event, error);
        return NULL;
    }
    return g_steal_pointer(&event);
}

bool attachment_send(Attachment *attachment, const Ctx *ctx, const json_t *message, GError **error)
{
    g_autofree char *text = json_dumps(message, JSON_COMPACT);
    return websocket_send(attachment->socket, ctx, WEBSOCKET_TEXT, text, strlen(text), error);
}
