/* The two ends of a stream of bytes, for code that need not know what carries it. */
#pragma once

#include "base/ctx.h"

#include <sys/types.h>

typedef struct {
    /* At least one byte, 0 at the end, or -1. */
    ssize_t (*read)(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
    void *data;
} ByteSource;

/* Reads until the buffer is full or the source has ended. Gives the size, or -1. */
static inline ssize_t stream_fill(ByteSource source, const Ctx *ctx, void *buffer, size_t capacity,
                                  GError **error)
{
    size_t size = 0;
    ssize_t got = 1;
    while (size < capacity &&
           (got = source.read(source.data, ctx, (char *)buffer + size, capacity - size, error)) > 0)
        size += (size_t)got;
    return got < 0 ? -1 : (ssize_t)size;
}

typedef struct {
    /* Takes all of it, or fails. */
    bool (*write)(void *data, const Ctx *ctx, const void *bytes, size_t size, GError **error);
    void *data;
} ByteSink;
