#include "cli/transfer.h"

#include "base/io.h"
#include "cli/terminal.h"

#define BUFFER_BYTES (256 * KIB)

static ssize_t read_fd(void *fd, const Ctx *ctx, void *buffer, size_t capacity, GError **error)
{
    return stdio_read(ctx, *(int *)fd, buffer, capacity, error);
}

static bool write_fd(void *fd, const Ctx *ctx, const void *bytes, size_t size, GError **error)
{
    return stdio_write(ctx, *(int *)fd, bytes, size, error);
}

static bool write_member(void *writer, const Ctx *ctx, const void *bytes, size_t size, GError **error)
{
    return tar_writer_write(writer, (Slice){ bytes, size }, error);
}

ByteSource transfer_source(int *fd)
{
    return (ByteSource){ read_fd, fd };
}

ByteSink transfer_sink(int *fd)
{
    return (ByteSink){ write_fd, fd };
}

ByteSink transfer_member_sink(TarWriter *writer)
{
    return (ByteSink){ write_member, writer };
}

bool transfer_all(const Ctx *ctx, ByteSource source, ByteSink sink, GError **error)
{
    g_autofree void *buffer = g_malloc(BUFFER_BYTES);
    while (ctx_check(ctx, error)) {
        ssize_t got = source.read(source.data, ctx, buffer, BUFFER_BYTES, error);
        if (got <= 0)
            return got == 0;
        if (!sink.write(sink.data, ctx, buffer, (size_t)got, error))
            return false;
    }
    return false;
}
