#include "vmm/qmp.h"

#include "base/cleanup.h"
#include "base/io.h"

#include <string.h>

#define LINE_MAX_BYTES (64 * KIB)

struct Qmp {
    int fd;
    GString *pending;
    json_int_t last_id;
    bool migration_completed, migration_failed;
};

Qmp *qmp_new(int fd)
{
    Qmp *qmp = g_new0(Qmp, 1);
    qmp->fd = fd;
    qmp->pending = g_string_new(NULL);
    return qmp;
}

void qmp_free(Qmp *qmp)
{
    fd_close(&qmp->fd);
    g_string_free(qmp->pending, TRUE);
    g_free(qmp);
}

static bool read_more(Qmp *qmp, const Ctx *ctx, GError **error)
{
    if (qmp->pending->len > LINE_MAX_BYTES)
        return fail(error, BERTH_ERROR_PROTOCOL, "QEMU's monitor sent an overlong line");
    char buffer[4096];
    ssize_t got = io_read_some(ctx, qmp->fd, buffer, sizeof buffer, error);
    if (got == 0)
        return fail(error, BERTH_ERROR_CLOSED, "QEMU closed its monitor");
    if (got > 0)
        g_string_append_len(qmp->pending, buffer, got);
    return got > 0;
}

static json_t *receive(Qmp *qmp, const Ctx *ctx, GError **error)
{
    const char *end;
    while (!(end = memchr(qmp->pending->str, '\n', qmp->pending->len)))
        if (!read_more(qmp, ctx, error))
            return NULL;
    size_t size = (size_t)(end - qmp->pending->str) + 1;
    json_t *message = json_loadb(qmp->pending->str, size, 0, NULL);
    g_string_erase(qmp->pending, 0, (gssize)size);
    if (!message)
        return fail_null(error, BERTH_ERROR_PROTOCOL, "QEMU's monitor sent something that is not JSON");

    const char *event, *status;
    if (json_unpack(message, "{s:s, s:{s:s}}", "event", &event, "data", "status", &status) == 0 &&
        g_str_equal(event, "MIGRATION")) {
        qmp->migration_completed = g_str_equal(status, "completed");
        qmp->migration_failed = g_str_equal(status, "failed");
    }
    return message;
}

bool qmp_call(Qmp *qmp, const Ctx *ctx, const char *command, json_t *arguments, json_t **result,
              GError **error)
{
    g_autoptr(json_t) request =
        json_pack("{s:s, s:I, s:o*}", "execute", command, "id", ++qmp->last_id, "arguments", arguments);
    g_autofree char *text = json_dumps(request, JSON_COMPACT);
    if (!io_write_all(ctx, qmp->fd, text, strlen(text), error))
        return fail_prefix(error, "%s", command);

    /* The id tells this reply from the greeting, from events, and from replies to calls that timed out. */
    for (;;) {
        g_autoptr(json_t) reply = receive(qmp, ctx, error);
        if (!reply)
            return fail_prefix(error, "%s", command);
        if (json_integer_value(json_object_get(reply, "id")) != qmp->last_id)
            continue;
        json_t *value = json_object_get(reply, "return");
        if (!value) {
            const char *reason = json_string_value(json_object_get(json_object_get(reply, "error"), "desc"));
            return fail(error, BERTH_ERROR_INTERNAL, "QEMU refused %s: %.200s", command,
                        reason ? reason : "");
        }
        if (result)
            *result = json_incref(value);
        return true;
    }
}

bool qmp_wait_migrated(Qmp *qmp, const Ctx *ctx, GError **error)
{
    while (!qmp->migration_completed) {
        if (qmp->migration_failed)
            return fail(error, BERTH_ERROR_INTERNAL, "QEMU could not load the device state");
        g_autoptr(json_t) message = receive(qmp, ctx, error);
        if (!message)
            return fail_prefix(error, "loading the device state");
    }
    return true;
}
