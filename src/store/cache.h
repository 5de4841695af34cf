/* Parts of remote packs, kept in a local directory of bounded size. Safe from any thread.
 *
 * A part is a file that never changes, so a keeper can be given its descriptor, which stays good after the
 * part has been evicted. Parts overlap, so that each chunk lies wholly within the one that it begins in. They
 * are not flushed: a reader authenticates what it reads, and drops a part that fails. */
#pragma once

#include "base/io.h"
#include "store/objects.h"
#include "wire/chunk.h"

#define PART_STRIDE_BYTES ((uint32_t)(4 * MIB))
#define PART_MAX_BYTES (PART_STRIDE_BYTES + CHUNK_SEALED_MAX_BYTES)

typedef struct PackCache PackCache;

typedef struct {
    const char *pack;
    uint32_t number; /* it begins this many strides into the pack */
} PartId;

/* Takes over the parts that the directory holds. `objects` must have `read`, and outlive the cache. */
PackCache *pack_cache_open(Objects *objects, const char *path, uint64_t max_bytes, GError **error);
void pack_cache_close(PackCache *cache);

/* A read-only descriptor, or -1 if the part is not here. */
int pack_cache_peek(PackCache *cache, PartId id);
/* The same, but fetches it, once for all who ask meanwhile. Fails as Objects' `read`; a full disk is no
 * failure. */
int pack_cache_get(PackCache *cache, const Ctx *ctx, PartId id, GError **error);
/* Starts to fetch the next few parts of the pack, if this one is here and is not its last. */
void pack_cache_read_ahead(PackCache *cache, PartId id);
/* For a pack that has just been stored. */
void pack_cache_add(PackCache *cache, const char *pack, const uint8_t *contents, size_t size);

/* Drops every part of a pack. */
void pack_cache_drop(PackCache *cache, const char *pack);
/* The packs of which it has a part, in an array that frees its elements. */
GPtrArray *pack_cache_list(PackCache *cache);
