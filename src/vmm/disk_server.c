#include "vmm/disk_server.h"

#include "base/log.h"
#include "base/thread.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

#define LULL_MS 1000

bool disk_serve(const Ctx *ctx, int fd, const VmmDisk *disk, DiskProtocol *protocol, GError **error)
{
    void *buffer = mmap(NULL, DISK_BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        return fail_errno(error, "cannot make a buffer for the disk");
    g_autoptr(GError) ended = NULL;
    protocol(&(DiskServer){ ctx, fd, *disk, buffer }, &ended);
    munmap(buffer, DISK_BUFFER_BYTES);
    return error_is(ended, BERTH_ERROR_CLOSED) || fail_with(error, ended);
}

typedef struct {
    int fd;
    VmmDisk disk;
    DiskProtocol *protocol;
} Service;

static void run_service(void *data)
{
    g_autofree Service *service = data;
    g_autoptr(GError) error = NULL;
    if (!disk_serve(ctx_background(), service->fd, &service->disk, service->protocol, &error)) {
        fail_prefix(&error, "the disk failed");
        latch_fire(service->disk.broken, error);
    }
}

bool disk_serve_in_background(int fd, const VmmDisk *disk, DiskProtocol *protocol, GError **error)
{
    Service *service = g_new(Service, 1);
    *service = (Service){ fd, *disk, protocol };
    if (thread_start(NULL, "disk", run_service, service, error))
        return true;
    g_free(service);
    return false;
}

bool disk_server_wait(DiskServer *server, GError **error)
{
    Ctx busy = ctx_with_timeout(server->ctx, LULL_MS);
    if (ctx_wait_fd(&busy, server->fd, POLLIN, NULL))
        return true;
    madvise(server->buffer, DISK_BUFFER_BYTES, MADV_DONTNEED);
    return ctx_wait_fd(server->ctx, server->fd, POLLIN, error);
}

static bool carry_out(DiskServer *server, const VmmDiskRequest *request, GError **error)
{
    const VmmDisk *disk = &server->disk;
    if (request->action != VMM_DISK_ZERO && request->size > DISK_PAYLOAD_MAX_BYTES)
        return fail(error, BERTH_ERROR_INVALID, "a request of %" PRIu64 " bytes is too long", request->size);
    if (request->action != VMM_DISK_READ && disk->read_only)
        return fail(error, BERTH_ERROR_FORBIDDEN, "the disk is read-only");
    return disk->carry_out(disk->data, server->ctx, request, error);
}

static int status_for(const GError *failure)
{
    switch (error_code(failure)) {
    case BERTH_ERROR_INVALID:
        return EINVAL;
    case BERTH_ERROR_FORBIDDEN:
        return EPERM;
    case BERTH_ERROR_NO_SPACE:
        return ENOSPC;
    default:
        return EIO;
    }
}

bool disk_server_carry_out(DiskServer *server, const VmmDiskRequest *request, int *status, GError **error)
{
    g_autoptr(GError) failure = NULL;
    *status = carry_out(server, request, &failure) ? 0 : status_for(failure);
    if (!failure)
        return true;
    /* The guest must not take our own shutdown for a bad disk. */
    if (!ctx_check(server->ctx, error))
        return false;
    if (!server->has_logged)
        log_warning("a disk request failed, and later failures will not be logged: %s", failure->message);
    server->has_logged = true;
    return true;
}
