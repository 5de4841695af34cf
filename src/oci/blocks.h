/* The contents of files, written to the disk image before there is a filesystem around them.
 *
 * The filesystem's size is known only after the last layer, but where ext4 keeps its superblocks and group
 * descriptors does not depend on it. So contents are appended from the front, passing over those places, and
 * all else is added behind them at the end. Blocks of zeros become holes. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define BLOCK_BYTES 4096U
#define GROUP_BLOCKS 32768U
#define FILE_MAX_BYTES ((uint64_t)UINT32_MAX * BLOCK_BYTES)

/* A file's map is a GArray of these, in the file's order, or NULL while it has none. No run crosses from one
 * group into the next. */
typedef struct {
    uint32_t logical, count;
    uint64_t physical;
} Run;

typedef struct Blocks Blocks;

/* Borrows the descriptor of an empty file. */
Blocks *blocks_new(int disk_fd, uint64_t max_bytes);
void blocks_free(Blocks *blocks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Blocks, blocks_free)

/* Adds to one file at a time, at rising offsets, until blocks_end_file(). Both fail with TOO_LARGE once the
 * blocks in use are over `max_bytes`. */
bool blocks_write(Blocks *blocks, GArray **runs, uint64_t offset, const void *data, size_t size,
                  GError **error);
bool blocks_end_file(Blocks *blocks, GArray **runs, GError **error);
/* Notes that a file has gone. Its blocks are wiped before the next write. */
void blocks_release(Blocks *blocks, const GArray *runs);

/* After the last file: gives the first block that is free once blocks_compact() has been called for every
 * file that is left, which moves what lies beyond into the room of those that have gone. */
bool blocks_seal(Blocks *blocks, uint64_t *end, GError **error);
bool blocks_compact(Blocks *blocks, GArray *runs, GError **error);

/* Fails with TOO_LARGE if a disk of so many blocks is over `max_bytes`. */
bool blocks_check_fit(const Blocks *blocks, uint64_t count, GError **error);
/* The block after `count` more from `start`, not counting those that are passed over. */
uint64_t blocks_advance(const Blocks *blocks, uint64_t start, uint64_t count);
