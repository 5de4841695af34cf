/* The two ends of a stream of bytes, for code that need not know what carries it. */
#pragma once

#include "base/ctx.h"

#include <sys/types.h>

typedef struct {
    /* At least one byte, 0 at the end, or -1. */
    ssize_t (*read)(void *data, const Ctx *ctx, void *buffer, size_t capacity, GError **error);
    void *data;
} ByteSource;

typedef struct {
    /* Takes all of it, or fails. */
    bool (*write)(void *data, const Ctx *ctx, const void *bytes, size_t size, GError **error);
    void *data;
} ByteSink;
