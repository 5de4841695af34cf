/* The build cache: uploads, imported images and the results of steps, each under a digest of all that made
 * it. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

typedef struct {
    Uuid org;
    Digest key;
    int64_t used_us;
} CacheUse;

/* Its root. It also counts as used at that time, unless it has been later. Fails with NOT_FOUND. */
GBytes *cache_row_use(Txn *txn, const CacheUse *use, GError **error);
/* Inserts or replaces. */
bool cache_row_put(Txn *txn, const CacheUse *use, GBytes *root, int64_t size_bytes, GError **error);
/* Deletes the least recently used, until the rest fit. Rows that were used at the same time go together. */
bool cache_rows_trim(Txn *txn, const Uuid *org, int64_t max_bytes, GError **error);
/* Deletes those last used before this time: of one organization, or of all if `org` is NULL. */
bool cache_rows_expire(Txn *txn, const Uuid *org, int64_t before_us, GError **error);
