#include "catalog/roots.h"

#include "catalog/db.h"
#include "catalog/templates.h"

static void root_row_free(void *data)
{
    RootRow *row = data;
    g_free(row->name);
    g_bytes_unref(row->root);
    g_free(row);
}

static void *read_root(DbRow *in)
{
    RootRow *row = g_new(RootRow, 1);
    g_autofree char *lead = db_read_text(in);
    Uuid id = db_read_uuid(in);
    row->name = g_strconcat(lead, uuid_is_nil(&id) ? NULL : id_format("", &id).text, NULL);
    row->org = db_read_uuid(in);
    row->root = db_read_bytes(in);
    return row;
}

static const DbRowType root_type = { "root", read_root, root_row_free };

GPtrArray *root_rows_all(Txn *txn, GError **error)
{
    static const Uuid none;
    return db_list(
        txn, &root_type,
        "SELECT 'snapshot " ID_SNAPSHOT "', id, org, root FROM snapshots"
        " UNION ALL SELECT 'sandbox " ID_SANDBOX "', id, org, head FROM sandboxes WHERE head IS NOT NULL"
        " UNION ALL SELECT 'sandbox " ID_SANDBOX "', id, org, origin FROM sandboxes WHERE origin IS NOT NULL"
        " UNION ALL SELECT 'build " ID_BUILD "', id, org, root FROM builds WHERE root IS NOT NULL"
        " UNION ALL SELECT 'build " ID_BUILD "', build, org, root FROM build_holds"
        " UNION ALL SELECT 'the build cache', $1, org, root FROM build_cache"
        " UNION ALL SELECT 'a base', $1, org, root FROM bases",
        DB_ARGS(db_uuid(&none)), error);
}
