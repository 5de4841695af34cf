/* Where a disk's written blocks are kept: numbered slots in an unlinked file, encrypted with AES-256-XTS
 * under a random key that never leaves this process. When it ends, what the host's disk still holds is
 * noise. For one thread at a time. */
#pragma once

#include "base/error.h"

#include <stdint.h>

#define BLOCK_BYTES 4096UL
/* Slots are numbered below this. */
#define SCRATCH_SLOTS_MAX (UINT32_MAX - 1)

typedef struct Scratch Scratch;

/* Takes the descriptor of an empty file. */
Scratch *scratch_new(int fd);
void scratch_free(Scratch *scratch);

/* When the host's disk is full, up to this much is kept in memory instead. */
void scratch_allow_spill(Scratch *scratch, size_t max_bytes);
/* See block_map_spare_host_disk(). */
void scratch_leave_free(Scratch *scratch, uint64_t reserve_bytes);

/* Writes the first of `count` blocks, and as many more as fit in one run of free slots. Returns how many,
 * and the first slot. Returns 0 on failure, which is NO_SPACE if the host's disk is full. */
uint32_t scratch_store(Scratch *scratch, const void *blocks, uint64_t count, uint32_t *slot, GError **error);
bool scratch_load(Scratch *scratch, uint32_t slot, uint32_t count, void *blocks, GError **error);

/* Frees slots. The file keeps their space, so that the next blocks fit even on a full disk. */
void scratch_release(Scratch *scratch, uint32_t slot, uint32_t count);
/* Frees slots, and gives their space back to the host if its filesystem can. */
void scratch_discard(Scratch *scratch, uint32_t slot, uint32_t count);
