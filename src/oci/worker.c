#include "oci/worker.h"

#include "base/cleanup.h"
#include "base/confine.h"
#include "base/io.h"
#include "base/text.h"

#include <sys/socket.h>

#define MESSAGE_MAX_BYTES 2000
#define EXIT_TIMEOUT_MS (10 * MS_PER_SECOND)

struct Worker {
    Child child;
    Channel *channel;
};

Worker *worker_start(int output_fd, int archive_fd, GError **error)
{
    auto_fd int ours = -1;
    auto_fd int theirs = -1;
    if (!io_socket_pair(&ours, &theirs, error))
        return NULL;
    /* Room for the download to run ahead of the unpacking, if the host allows that much. */
    setsockopt(ours, SOL_SOCKET, SO_SNDBUF, &(int){ 2 * MIB }, sizeof(int));
    const int fds[UNPACK_FD_COUNT] = { -1, -1, -1, theirs, output_fd, archive_fd };
    Child child;
    if (!confine_spawn(&child, (const char *[]){ "berth", "unpack", NULL }, fds, UNPACK_FD_COUNT, error))
        return NULL;
    Worker *worker = g_new(Worker, 1);
    *worker = (Worker){ child, channel_new(g_steal_fd(&ours)) };
    return worker;
}

void worker_free(Worker *worker)
{
    child_clear(&worker->child);
    channel_free(worker->channel);
    g_free(worker);
}

static bool fail_ended(Worker *worker, const Ctx *ctx, GError **error)
{
    Ctx brief = ctx_with_timeout(ctx, EXIT_TIMEOUT_MS);
    int status;
    if (!child_wait(&worker->child, &brief, &status, error))
        return false;
    g_autofree char *ending = child_status_text(status);
    return fail(error, BERTH_ERROR_INTERNAL, "the process that unpacks images %s", ending);
}

bool worker_receive(Worker *worker, const Ctx *ctx, Frame *frame, GError **error)
{
    g_autoptr(GError) cause = NULL;
    if (!channel_receive(worker->channel, ctx, frame, &cause))
        return error_is(cause, BERTH_ERROR_CLOSED) ? fail_ended(worker, ctx, error) : fail_with(error, cause);
    if (frame->type != UNPACK_FAILED)
        return true;
    UnpackFailure failure;
    if (!frame_expect(frame, UNPACK_FAILED, unpack_failure_codec, &failure, error))
        return false;
    g_autofree char *start = g_strndup(failure.message, MESSAGE_MAX_BYTES);
    g_autofree char *message = text_printable(start);
    return fail(error, failure.code, "%s", message);
}

/* A process that has stopped reading has usually said why. */
static bool fail_sending(Worker *worker, const Ctx *ctx, const GError *cause, GError **error)
{
    Frame frame;
    if (error_is(cause, BERTH_ERROR_CLOSED) && !worker_receive(worker, ctx, &frame, error))
        return false;
    return fail_with(error, cause);
}

bool worker_send(Worker *worker, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                 GError **error)
{
    g_autoptr(GError) cause = NULL;
    return channel_send(worker->channel, ctx, type, func, message, &cause) ||
           fail_sending(worker, ctx, cause, error);
}

bool worker_send_data(Worker *worker, const Ctx *ctx, const void *data, size_t size, GError **error)
{
    g_autoptr(GError) cause = NULL;
    return channel_send_bytes(worker->channel, ctx, UNPACK_DATA, data, size, &cause) ||
           fail_sending(worker, ctx, cause, error);
}

bool worker_call(Worker *worker, const Ctx *ctx, uint8_t type, CodecFunc *func, const void *message,
                 GError **error)
{
    Frame frame;
    return worker_send(worker, ctx, type, func, message, error) &&
           worker_receive(worker, ctx, &frame, error) && frame_expect(&frame, UNPACK_DONE, NULL, NULL, error);
}
