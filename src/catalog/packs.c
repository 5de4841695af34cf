#include "catalog/packs.h"

#include "catalog/db.h"

#define CHUNK_COLUMNS "id, pack, start, size_bytes, checksum, stamp, damaged"

static void read_pack_name(DbRow *from, char name[PACK_NAME_BYTES])
{
    g_autofree char *text = db_read_text(from);
    g_strlcpy(name, text ? text : "", PACK_NAME_BYTES);
}

static void *read_pack(DbRow *from)
{
    PackRow *row = g_new0(PackRow, 1);
    read_pack_name(from, row->name);
    row->org = db_read_uuid(from);
    row->size_bytes = db_read_int(from);
    row->dead_since_us = db_read_int(from);
    row->live_bytes = db_read_int(from);
    return row;
}

static void *read_chunk(DbRow *from)
{
    ChunkRow *row = g_new0(ChunkRow, 1);
    db_read_blob(from, &row->id, sizeof row->id);
    read_pack_name(from, row->place.pack);
    row->place.offset = (uint32_t)db_read_int(from);
    row->place.size = (uint32_t)db_read_int(from);
    row->checksum = db_read_int(from);
    row->stamp = db_read_int(from);
    row->damaged = db_read_int(from);
    return row;
}

static const DbRowType pack_type = { "pack", read_pack, g_free };
static const DbRowType chunk_type = { "chunk", read_chunk, g_free };

static DbValue db_chunk_id(const ChunkId *id)
{
    return db_blob(id, sizeof *id);
}

bool pack_row_insert(Txn *txn, const char *name, const Uuid *org, size_t size_bytes, GError **error)
{
    return db_exec(txn, "INSERT INTO packs (name, org, size_bytes, dead_since_us) VALUES ($1, $2, $3, 0)",
                   DB_ARGS(db_text(name), db_uuid(org), db_int((int64_t)size_bytes)), error);
}

bool pack_row_exists(Txn *txn, const char *name, bool *exists, GError **error)
{
    int64_t count;
    if (!db_get_int(txn, "SELECT COUNT(*) FROM packs WHERE name = $1", DB_ARGS(db_text(name)), &count, error))
        return false;
    *exists = count > 0;
    return true;
}

bool pack_row_set_dead_since(Txn *txn, const char *name, int64_t now_us, GError **error)
{
    return db_exec(txn, "UPDATE packs SET dead_since_us = $2 WHERE name = $1",
                   DB_ARGS(db_text(name), db_int(now_us)), error);
}

int64_t pack_row_delete_empty(Txn *txn, const char *name, GError **error)
{
    return db_change(
        txn, "DELETE FROM packs WHERE name = $1 AND NOT EXISTS (SELECT 1 FROM chunks WHERE pack = $1)",
        DB_ARGS(db_text(name)), error);
}

GPtrArray *pack_rows_list(Txn *txn, GError **error)
{
    return db_list(
        txn, &pack_type,
        "SELECT name, org, size_bytes, dead_since_us,"
        " (SELECT CAST(coalesce(sum(chunks.size_bytes), 0) AS BIGINT) FROM chunks WHERE pack = name)"
        " FROM packs ORDER BY org, name",
        DB_NO_ARGS, error);
}

bool chunk_row_put(Txn *txn, const ChunkRow *row, GError **error)
{
    return db_exec(txn,
                   "INSERT INTO chunks (" CHUNK_COLUMNS ") VALUES ($1, $2, $3, $4, $5, $6, 0)"
                   " ON CONFLICT (id) DO UPDATE SET pack = $2, start = $3, size_bytes = $4, checksum = $5,"
                   " stamp = CASE WHEN chunks.stamp < $6 THEN $6 ELSE chunks.stamp END, damaged = 0",
                   DB_ARGS(db_chunk_id(&row->id), db_text(row->place.pack), db_int(row->place.offset),
                           db_int(row->place.size), db_int(row->checksum), db_int(row->stamp)),
                   error);
}

static bool find(Txn *txn, const char *sql, DbArgs args, ChunkRow *row, GError **error)
{
    g_autoptr(GPtrArray) rows = db_list(txn, &chunk_type, sql, args, error);
    *row = rows && rows->len > 0 ? *(ChunkRow *)rows->pdata[0] : (ChunkRow){ 0 };
    return rows != NULL;
}

bool chunk_row_find(Txn *txn, const ChunkId *id, ChunkRow *row, GError **error)
{
    return find(txn, "SELECT " CHUNK_COLUMNS " FROM chunks WHERE id = $1", DB_ARGS(db_chunk_id(id)), row,
                error);
}

bool chunk_row_stamp(Txn *txn, const ChunkId *id, int64_t generation, ChunkRow *row, GError **error)
{
    return find(txn,
                "UPDATE chunks SET stamp = CASE WHEN stamp < $2 THEN $2 ELSE stamp END"
                " WHERE id = $1 AND damaged = 0 RETURNING " CHUNK_COLUMNS,
                DB_ARGS(db_chunk_id(id), db_int(generation)), row, error);
}

bool chunk_row_set_damaged(Txn *txn, const ChunkRow *row, bool damaged, GError **error)
{
    return db_exec(txn, "UPDATE chunks SET damaged = $3 WHERE id = $1 AND pack = $2",
                   DB_ARGS(db_chunk_id(&row->id), db_text(row->place.pack), db_int(damaged)), error);
}

bool chunk_row_move(Txn *txn, const ChunkRow *row, const char *to_pack, uint32_t to_offset, GError **error)
{
    return db_exec(
        txn, "UPDATE chunks SET pack = $3, start = $4 WHERE id = $1 AND pack = $2",
        DB_ARGS(db_chunk_id(&row->id), db_text(row->place.pack), db_text(to_pack), db_int(to_offset)), error);
}

int64_t chunk_row_forget(Txn *txn, const ChunkId *id, int64_t horizon, GError **error)
{
    return db_change(txn, "DELETE FROM chunks WHERE id = $1 AND stamp < $2",
                     DB_ARGS(db_chunk_id(id), db_int(horizon)), error);
}

GPtrArray *chunk_rows_in_pack(Txn *txn, const char *pack, GError **error)
{
    return db_list(txn, &chunk_type, "SELECT " CHUNK_COLUMNS " FROM chunks WHERE pack = $1 ORDER BY start",
                   DB_ARGS(db_text(pack)), error);
}
