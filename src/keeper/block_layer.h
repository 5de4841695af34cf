/* One layer of changes to a disk: for each block, whether it shows what lies below, is zero, or is in a slot
 * of the scratch file. A layer knows nothing of what lies below it. For one thread at a time.
 *
 * It takes 4 KiB of memory for each 4 MiB of the disk that has a change, unless all of that is zero. */
#pragma once

#include "keeper/scratch.h"

typedef enum {
    BLOCK_UNCHANGED,
    BLOCK_ZERO,
    BLOCK_STORED,
} BlockKind;

/* Neighbouring blocks of one kind. Stored ones are in neighbouring slots. */
typedef struct {
    uint64_t block, count;
    BlockKind kind;
    uint32_t slot;
} BlockRun;

typedef struct BlockLayer BlockLayer;

BlockLayer *block_layer_new(void);
void block_layer_free(BlockLayer *layer);

/* A run that starts at `block` and stops at or before `end`. It is not empty, nor always the longest. */
BlockRun block_layer_get(const BlockLayer *layer, uint64_t block, uint64_t end);
/* The run is ZERO or STORED. */
void block_layer_set(BlockLayer *layer, BlockRun run);
