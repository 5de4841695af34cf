#include "vmm/firecracker_api.h"

#include "base/cleanup.h"
#include "http/http1.h"

#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/un.h>

#define STATUS_NO_CONTENT 204
#define REFUSAL_MAX_BYTES (16 * KIB)

struct FirecrackerApi {
    Stream *stream;
    char *unanswered; /* the path of the request in progress, or NULL */
};

/* A socket needs a name to be connected to. This one's is in a filesystem that is mounted nowhere, and is
 * gone when this returns. */
static bool connect_privately(int listener, int client)
{
    auto_fd int filesystem = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (filesystem < 0 || fsconfig(filesystem, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return false;
    auto_fd int root = fsmount(filesystem, FSMOUNT_CLOEXEC, 0);
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/api", root);
    return root >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
           listen(listener, 1) == 0 && connect(client, (struct sockaddr *)&address, sizeof address) == 0 &&
           unlink(address.sun_path) == 0;
}

FirecrackerApi *firecracker_api_new(int *listener_fd, GError **error)
{
    auto_fd int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    auto_fd int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || client < 0 || !connect_privately(listener, client)) {
        fail_errno(error, "cannot make the socket of Firecracker's API");
        return NULL;
    }
    *listener_fd = g_steal_fd(&listener);
    FirecrackerApi *api = g_new0(FirecrackerApi, 1);
    api->stream = stream_new(g_steal_fd(&client));
    return api;
}

void firecracker_api_free(FirecrackerApi *api)
{
    stream_free(api->stream);
    g_free(api->unanswered);
    g_free(api);
}

int firecracker_api_fd(const FirecrackerApi *api)
{
    return stream_fd(api->stream);
}

bool firecracker_api_send(FirecrackerApi *api, const Ctx *ctx, const char *method, const char *path,
                          json_t *body, GError **error)
{
    g_autoptr(json_t) owned = body;
    if (api->unanswered)
        return fail(error, BERTH_ERROR_PROTOCOL, "Firecracker never answered %s", api->unanswered);
    api->unanswered = g_strdup(path);

    g_autofree char *text = json_dumps(owned, JSON_COMPACT);
    size_t size = strlen(text);
    g_autoptr(GString) head = g_string_new(NULL);
    if (!http1_format_request_line(head, method, path, error))
        return false;
    http1_format_framing(head, HTTP1_SIZED, (int64_t)size);
    Http1Writer writer = { HTTP1_SIZED, (int64_t)size };
    return http1_write(api->stream, ctx, &writer, head, &(HttpPiece){ text, size, .last = true }, error) ||
           fail_prefix(error, "Firecracker's %s", path);
}

static json_t *read_refusal(FirecrackerApi *api, const Ctx *ctx, const Http1Head *head, GError **error)
{
    if (head->framing != HTTP1_SIZED || (uint64_t)head->body_size > REFUSAL_MAX_BYTES)
        return fail_null(error, BERTH_ERROR_PROTOCOL, "an answer has no length, or is too long");
    size_t size = (size_t)head->body_size;
    g_autofree char *text = g_malloc(size + 1);
    Http1Body body = http1_body_start(HTTP1_SIZED, head->body_size);
    for (size_t done = 0; done < size;) {
        ssize_t got = http1_read_body(api->stream, ctx, &body, text + done, size - done, error);
        if (got < 0)
            return NULL;
        done += (size_t)got;
    }
    json_t *refusal = json_loadb(text, size, 0, NULL);
    return refusal ? refusal : json_null();
}

bool firecracker_api_receive(FirecrackerApi *api, const Ctx *ctx, GError **error)
{
    g_auto(Http1Head) head = { 0 };
    g_autoptr(json_t) refusal = NULL;
    if (!http1_read_head(api->stream, ctx, &head, error) ||
        (head.status != STATUS_NO_CONTENT && !(refusal = read_refusal(api, ctx, &head, error))))
        return fail_prefix(error, "Firecracker's %s", api->unanswered);

    g_autofree char *path = g_steal_pointer(&api->unanswered);
    const char *reason = json_string_value(json_object_get(refusal, "fault_message"));
    return !refusal ||
           fail(error, BERTH_ERROR_INTERNAL, "Firecracker refused %s: %.300s", path, reason ? reason : "");
}
