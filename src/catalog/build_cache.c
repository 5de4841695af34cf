#include "catalog/build_cache.h"

#include "catalog/db.h"

static void *read_root(DbRow *in)
{
    return db_read_bytes(in);
}

static const DbRowType entry_type = { "cache entry", read_root, (GDestroyNotify)g_bytes_unref };

GBytes *cache_row_use(Txn *txn, const CacheUse *use, GError **error)
{
    DigestText name = digest_format(&use->key);
    const DbValue values[] = { db_uuid(&use->org), db_blob(&use->key, sizeof use->key),
                               db_int(use->used_us) };
    if (!db_exec(txn, "UPDATE build_cache SET used_us = $3 WHERE org = $1 AND id = $2 AND used_us < $3",
                 (DbArgs){ values, 3 }, error))
        return NULL;
    return db_get(txn, &entry_type, name.text, "SELECT root FROM build_cache WHERE org = $1 AND id = $2",
                  (DbArgs){ values, 2 }, error);
}

bool cache_row_put(Txn *txn, const CacheUse *use, GBytes *root, int64_t size_bytes, GError **error)
{
    return db_exec(txn,
                   "INSERT INTO build_cache (org, id, used_us, root, size_bytes) VALUES ($1, $2, $3, $4, $5)"
                   " ON CONFLICT (org, id) DO UPDATE SET used_us = $3, root = $4, size_bytes = $5",
                   DB_ARGS(db_uuid(&use->org), db_blob(&use->key, sizeof use->key), db_int(use->used_us),
                           db_bytes(root), db_int(size_bytes)),
                   error);
}

bool cache_rows_trim(Txn *txn, const Uuid *org, int64_t max_bytes, GError **error)
{
    return db_exec(txn,
                   "DELETE FROM build_cache WHERE org = $1 AND used_us <= (SELECT max(used_us) FROM"
                   " (SELECT used_us, sum(size_bytes) OVER (ORDER BY used_us DESC) AS total"
                   " FROM build_cache WHERE org = $1) AS sums WHERE total > $2)",
                   DB_ARGS(db_uuid(org), db_int(max_bytes)), error);
}

bool cache_rows_expire(Txn *txn, const Uuid *org, int64_t before_us, GError **error)
{
    if (!org)
        return db_exec(txn, "DELETE FROM build_cache WHERE used_us < $1", DB_ARGS(db_int(before_us)), error);
    return db_exec(txn, "DELETE FROM build_cache WHERE used_us < $1 AND org = $2",
                   DB_ARGS(db_int(before_us), db_uuid(org)), error);
}
