/* Reads and writes that wait under a Ctx. Sockets and pipes must be non-blocking for the Ctx to be
 * obeyed, and SIGPIPE must be ignored. */
#pragma once

#include "base/ctx.h"

#include <sys/types.h>
#include <sys/uio.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

/* At least one byte, 0 at the end of the stream, or -1. */
ssize_t io_read_some(const Ctx *ctx, int fd, void *buffer, size_t capacity, GError **error);
/* Fails with CLOSED if the stream ends first. */
bool io_read_exact(const Ctx *ctx, int fd, void *buffer, size_t size, GError **error);
bool io_write_all(const Ctx *ctx, int fd, const void *data, size_t size, GError **error);
/* Changes `parts` as it goes. */
bool io_writev_all(const Ctx *ctx, int fd, struct iovec *parts, size_t count, GError **error);

/* On regular files. Reading past the end fails with CORRUPT. */
bool io_pread_exact(int fd, void *buffer, size_t size, uint64_t offset, GError **error);
bool io_pwrite_all(int fd, const void *data, size_t size, uint64_t offset, GError **error);

/* A connected pair of Unix stream sockets, both non-blocking and close-on-exec. */
bool io_socket_pair(int *ours, int *theirs, GError **error);
/* Connects a non-blocking socket. */
struct sockaddr;
bool io_connect(const Ctx *ctx, int fd, const struct sockaddr *address, size_t size, GError **error);

bool bytes_are_zero(const void *data, size_t size);
