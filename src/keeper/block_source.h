/* The read-only contents of a disk, whatever holds them. */
#pragma once

#include "base/ctx.h"

typedef struct BlockSource BlockSource;

struct BlockSource {
    uint64_t size_bytes;
    /* The range lies within the disk. May block; safe from any thread. */
    bool (*read)(BlockSource *source, const Ctx *ctx, uint64_t offset, void *buffer, size_t size,
                 GError **error);
    void (*free)(BlockSource *source);
};

static inline void block_source_free(BlockSource *source)
{
    source->free(source);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockSource, block_source_free)

/* A raw image, and zeros from its end up to `size_bytes` if that is more. Takes the descriptor. */
BlockSource *block_source_from_file(int fd, uint64_t size_bytes, GError **error);
