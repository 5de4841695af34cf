#include "base/io.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* After a call has failed: waits if it would have blocked, and says whether to try it again. */
static bool may_retry(const Ctx *ctx, int fd, short events, const char *call, GError **error)
{
    if (errno == EINTR)
        return true;
    return errno == EAGAIN ? ctx_wait_fd(ctx, fd, events, error) : fail_errno(error, "%s", call);
}

ssize_t io_read_some(const Ctx *ctx, int fd, void *buffer, size_t capacity, GError **error)
{
    /* A peer that always has more to send must not outlast the Ctx. */
    if (!ctx_check(ctx, error))
        return -1;
    for (;;) {
        ssize_t got = read(fd, buffer, capacity);
        if (got >= 0 || !may_retry(ctx, fd, POLLIN, "read", error))
            return got;
    }
}

bool io_read_exact(const Ctx *ctx, int fd, void *buffer, size_t size, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = io_read_some(ctx, fd, (uint8_t *)buffer + done, size - done, error);
        if (got < 0)
            return false;
        if (got == 0)
            return fail(error, BERTH_ERROR_CLOSED, "the connection was closed");
        done += (size_t)got;
    }
    return true;
}

bool io_write_all(const Ctx *ctx, int fd, const void *data, size_t size, GError **error)
{
    struct iovec part = { (void *)data, size };
    return io_writev_all(ctx, fd, &part, 1, error);
}

bool io_writev_all(const Ctx *ctx, int fd, struct iovec *parts, size_t count, GError **error)
{
    while (count > 0) {
        ssize_t result = writev(fd, parts, (int)count);
        if (result < 0) {
            if (!may_retry(ctx, fd, POLLOUT, "write", error))
                return false;
            continue;
        }
        size_t sent = (size_t)result;
        for (; count > 0 && sent >= parts->iov_len; parts++, count--)
            sent -= parts->iov_len;
        if (count > 0) {
            parts->iov_base = (uint8_t *)parts->iov_base + sent;
            parts->iov_len -= sent;
        }
    }
    return true;
}

bool io_pread_exact(int fd, void *buffer, size_t size, uint64_t offset, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (uint8_t *)buffer + done, size - done, (off_t)(offset + done)));
        if (got < 0)
            return fail_errno(error, "read");
        if (got == 0)
            return fail(error, BERTH_ERROR_CORRUPT, "the file is shorter than expected");
        done += (size_t)got;
    }
    return true;
}

bool io_pwrite_all(int fd, const void *data, size_t size, uint64_t offset, GError **error)
{
    for (size_t done = 0; done < size;) {
        ssize_t put =
            TEMP_FAILURE_RETRY(pwrite(fd, (const uint8_t *)data + done, size - done, (off_t)(offset + done)));
        if (put < 0)
            return fail_errno(error, "write");
        done += (size_t)put;
    }
    return true;
}

bool io_socket_pair(int *ours, int *theirs, GError **error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "socketpair");
    *ours = pair[0];
    *theirs = pair[1];
    return true;
}

bool io_connect(const Ctx *ctx, int fd, const struct sockaddr *address, size_t size, GError **error)
{
    if (connect(fd, address, (socklen_t)size) == 0)
        return true;
    if (errno != EINPROGRESS)
        return fail_errno(error, "connect");
    if (!ctx_wait_fd(ctx, fd, POLLOUT, error))
        return false;

    int result = 0;
    socklen_t result_size = sizeof result;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &result, &result_size) == 0)
        errno = result;
    return errno == 0 || fail_errno(error, "connect");
}

bool bytes_are_zero(const void *data, size_t size)
{
    const uint8_t *bytes = data;
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}
