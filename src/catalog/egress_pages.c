#include "catalog/egress_pages.h"

#include "catalog/db.h"

#define COLUMNS "org, sandbox, first_entry, entry_count, machine, low_number, high_number"

void egress_page_row_free(EgressPageRow *row)
{
    g_bytes_unref(row->sealed);
    g_free(row);
}

static void *read_outline(DbRow *in)
{
    EgressPageRow *row = g_new0(EgressPageRow, 1);
    row->org = db_read_uuid(in);
    row->sandbox = db_read_uuid(in);
    row->first = db_read_int(in);
    row->count = db_read_int(in);
    row->machine = db_read_uuid(in);
    row->low_number = db_read_int(in);
    row->high_number = db_read_int(in);
    return row;
}

static void *read_page(DbRow *in)
{
    EgressPageRow *row = read_outline(in);
    row->sealed = db_read_bytes(in);
    return row;
}

static const DbRowType outline_type = { "page", read_outline, (GDestroyNotify)egress_page_row_free };
static const DbRowType page_type = { "page", read_page, (GDestroyNotify)egress_page_row_free };

bool egress_page_row_put(Txn *txn, const EgressPageRow *row, GError **error)
{
    return db_exec(txn,
                   "INSERT INTO egress_pages (" COLUMNS ", sealed, orphaned_us)"
                   " VALUES ($1, $2, $3, $4, $5, $6, $7, $8,"
                   " CASE WHEN EXISTS (SELECT 1 FROM sandboxes WHERE id = $2) THEN 0 ELSE $9 END)"
                   " ON CONFLICT (sandbox, first_entry) DO UPDATE"
                   " SET entry_count = $4, low_number = $6, high_number = $7, sealed = $8",
                   DB_ARGS(db_uuid(&row->org), db_uuid(&row->sandbox), db_int(row->first), db_int(row->count),
                           db_uuid(&row->machine), db_int(row->low_number), db_int(row->high_number),
                           db_bytes(row->sealed), db_int(clock_wall_us())),
                   error);
}

GPtrArray *egress_page_rows_after(Txn *txn, const Uuid *org, const Uuid *sandbox, int64_t after, size_t limit,
                                  GError **error)
{
    return db_list(txn, &page_type,
                   "SELECT " COLUMNS ", sealed FROM egress_pages WHERE sandbox = $2 AND org = $1"
                   " AND first_entry + entry_count - 1 > $3 ORDER BY first_entry LIMIT $4",
                   DB_ARGS(db_uuid(org), db_uuid(sandbox), db_int(after), db_int((int64_t)limit)), error);
}

static bool spans_any(const EgressPageRow *row, const GArray *numbers)
{
    for (guint i = 0; i < numbers->len; i++)
        if (g_array_index(numbers, int64_t, i) >= row->low_number)
            return g_array_index(numbers, int64_t, i) <= row->high_number;
    return false;
}

GPtrArray *egress_page_rows_to_amend(Txn *txn, const Uuid *sandbox, const Uuid *machine,
                                     const GArray *numbers, GError **error)
{
    int64_t least = numbers->len ? g_array_index(numbers, int64_t, 0) : INT64_MAX;
    g_autoptr(GPtrArray) outlines =
        db_list(txn, &outline_type,
                "SELECT " COLUMNS " FROM egress_pages WHERE sandbox = $1"
                " AND ((machine = $2 AND high_number >= $3)"
                " OR first_entry = (SELECT max(first_entry) FROM egress_pages WHERE sandbox = $1))"
                " ORDER BY first_entry",
                DB_ARGS(db_uuid(sandbox), db_uuid(machine), db_int(least)), error);
    if (!outlines)
        return NULL;
    g_autoptr(GPtrArray) pages = g_ptr_array_new_with_free_func(page_type.free);
    for (guint i = 0; i < outlines->len; i++) {
        const EgressPageRow *outline = outlines->pdata[i];
        if (i + 1 < outlines->len && !spans_any(outline, numbers))
            continue;
        EgressPageRow *page =
            db_get(txn, &page_type, "of the egress log",
                   "SELECT " COLUMNS ", sealed FROM egress_pages WHERE sandbox = $1 AND first_entry = $2",
                   DB_ARGS(db_uuid(sandbox), db_int(outline->first)), error);
        if (!page)
            return NULL;
        g_ptr_array_add(pages, page);
    }
    return g_steal_pointer(&pages);
}

bool egress_page_rows_trim(Txn *txn, const Uuid *sandbox, int64_t entry, GError **error)
{
    return db_exec(txn,
                   "DELETE FROM egress_pages WHERE sandbox = $1 AND first_entry <= $2"
                   " AND first_entry + entry_count - 1 <= $2",
                   DB_ARGS(db_uuid(sandbox), db_int(entry)), error);
}

bool egress_page_rows_orphan(Txn *txn, const Uuid *sandbox, GError **error)
{
    return db_exec(txn, "UPDATE egress_pages SET orphaned_us = $2 WHERE sandbox = $1",
                   DB_ARGS(db_uuid(sandbox), db_int(clock_wall_us())), error);
}

bool egress_page_rows_expire(Txn *txn, int64_t orphaned_before_us, GError **error)
{
    return db_exec(txn, "DELETE FROM egress_pages WHERE orphaned_us > 0 AND orphaned_us <= $1",
                   DB_ARGS(db_int(orphaned_before_us)), error);
}

static void *read_excess(DbRow *in)
{
    EgressExcess *excess = g_new(EgressExcess, 1);
    excess->org = db_read_uuid(in);
    excess->orphaned_us = db_read_int(in);
    return excess;
}

GPtrArray *egress_page_rows_excess(Txn *txn, int64_t max_bytes, GError **error)
{
    static const DbRowType type = { "excess", read_excess, g_free };
    return db_list(txn, &type,
                   "SELECT org, max(orphaned_us) FROM (SELECT org, orphaned_us,"
                   " sum(length(sealed)) OVER (PARTITION BY org ORDER BY orphaned_us DESC) AS with_later"
                   " FROM egress_pages WHERE orphaned_us > 0) AS pages WHERE with_later > $1 GROUP BY org",
                   DB_ARGS(db_int(max_bytes)), error);
}

bool egress_page_rows_drop(Txn *txn, const EgressExcess *excess, GError **error)
{
    return db_exec(txn, "DELETE FROM egress_pages WHERE org = $1 AND orphaned_us > 0 AND orphaned_us <= $2",
                   DB_ARGS(db_uuid(&excess->org), db_int(excess->orphaned_us)), error);
}
