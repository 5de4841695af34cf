#include "catalog/templates.h"

#include "catalog/db.h"

#include <inttypes.h>

#define SELECT_TEMPLATE "SELECT id, org, name, pool_size, created_us, updated_us FROM templates"

void tag_row_free(TagRow *row)
{
    g_free(row->tag);
    g_free(row->digest);
    g_free(row);
}

void template_row_free(TemplateRow *row)
{
    g_free(row->name);
    g_clear_pointer(&row->tags, g_ptr_array_unref);
    g_free(row);
}

static void *read_tag(DbRow *in)
{
    TagRow *row = g_new0(TagRow, 1);
    row->tag = db_read_text(in);
    row->build = db_read_uuid(in);
    row->digest = db_read_text(in);
    row->resources.vcpus = (uint32_t)db_read_int(in);
    row->resources.memory_mib = (uint32_t)db_read_int(in);
    row->resources.disk_mib = (uint32_t)db_read_int(in);
    row->created_us = db_read_int(in);
    return row;
}

static void *read_template(DbRow *in)
{
    TemplateRow *row = g_new0(TemplateRow, 1);
    row->id = db_read_uuid(in);
    row->org = db_read_uuid(in);
    row->name = db_read_text(in);
    row->pool_size = db_read_int(in);
    row->created_us = db_read_int(in);
    row->updated_us = db_read_int(in);
    return row;
}

static const DbRowType tag_type = { "tag", read_tag, (GDestroyNotify)tag_row_free };
static const DbRowType template_type = { "template", read_template, (GDestroyNotify)template_row_free };

static bool load_tags(Txn *txn, TemplateRow *row, GError **error)
{
    row->tags = db_list(txn, &tag_type,
                        "SELECT tag, build, digest, vcpus, memory_mib, disk_mib, tags.created_us"
                        " FROM template_tags AS tags JOIN builds ON builds.id = build"
                        " WHERE tags.template = $1 ORDER BY tag",
                        DB_ARGS(db_uuid(&row->id)), error);
    return row->tags != NULL;
}

static GPtrArray *list_with_tags(Txn *txn, const char *sql, DbArgs args, GError **error)
{
    g_autoptr(GPtrArray) rows = db_list(txn, &template_type, sql, args, error);
    for (guint i = 0; rows && i < rows->len; i++)
        if (!load_tags(txn, rows->pdata[i], error))
            return NULL;
    return g_steal_pointer(&rows);
}

TemplateRow *template_row_get(Txn *txn, const Uuid *org, const char *name, GError **error)
{
    Uuid id;
    g_autoptr(TemplateRow) row =
        id_parse(ID_TEMPLATE, name, &id, NULL)
            ? db_get(txn, &template_type, name, SELECT_TEMPLATE " WHERE org = $1 AND id = $2",
                     DB_ARGS(db_uuid(org), db_uuid(&id)), error)
            : db_get(txn, &template_type, name, SELECT_TEMPLATE " WHERE org = $1 AND name = $2",
                     DB_ARGS(db_uuid(org), db_text(name)), error);
    return row && load_tags(txn, row, error) ? g_steal_pointer(&row) : NULL;
}

TemplateRow *template_row_ensure(Txn *txn, const Uuid *org, const char *name, int64_t most, GError **error)
{
    Uuid id = uuid_random();
    int64_t count;
    if (!db_exec(txn,
                 "INSERT INTO templates (id, org, name, pool_size, created_us, updated_us)"
                 " VALUES ($1, $2, $3, $4, $5, $5) ON CONFLICT (org, name) DO NOTHING",
                 DB_ARGS(db_uuid(&id), db_uuid(org), db_text(name), db_int(POOL_SIZE_AUTOMATIC),
                         db_int(clock_wall_us())),
                 error) ||
        !db_get_int(txn, "SELECT count(*) FROM templates WHERE org = $1", DB_ARGS(db_uuid(org)), &count,
                    error))
        return NULL;
    if (count > most)
        return fail_null(error, BERTH_ERROR_CONFLICT,
                         "an organization can have %" PRId64 " templates; delete one first", most);
    return template_row_get(txn, org, name, error);
}

GPtrArray *template_rows_list(Txn *txn, const Uuid *org, const ListPosition *after, size_t limit,
                              GError **error)
{
    ListPosition start = after ? *after : (ListPosition){ .created_us = INT64_MAX };
    return list_with_tags(
        txn,
        SELECT_TEMPLATE
        " WHERE org = $1 AND (created_us, id) < ($2, $3) ORDER BY created_us DESC, id DESC LIMIT $4",
        DB_ARGS(db_uuid(org), db_int(start.created_us), db_uuid(&start.id), db_int((int64_t)limit)), error);
}

GPtrArray *template_rows_with_pools(Txn *txn, GError **error)
{
    return list_with_tags(txn, SELECT_TEMPLATE " WHERE pool_size >= 0 ORDER BY created_us", DB_NO_ARGS,
                          error);
}

bool template_row_set_pool_size(Txn *txn, const Uuid *id, int64_t pool_size, GError **error)
{
    return db_exec(txn, "UPDATE templates SET pool_size = $2, updated_us = $3 WHERE id = $1",
                   DB_ARGS(db_uuid(id), db_int(pool_size), db_int(clock_wall_us())), error);
}

bool template_row_delete(Txn *txn, const Uuid *id, GError **error)
{
    return db_exec(txn, "DELETE FROM templates WHERE id = $1", DB_ARGS(db_uuid(id)), error);
}

const TagRow *template_row_tag(const TemplateRow *row, const char *tag)
{
    for (guint i = 0; i < row->tags->len; i++)
        if (g_str_equal(((const TagRow *)row->tags->pdata[i])->tag, tag))
            return row->tags->pdata[i];
    return NULL;
}

static bool mark_updated(Txn *txn, const Uuid *id, GError **error)
{
    return db_exec(txn, "UPDATE templates SET updated_us = $2 WHERE id = $1",
                   DB_ARGS(db_uuid(id), db_int(clock_wall_us())), error);
}

bool tag_row_put(Txn *txn, const Uuid *template, const char *tag, const Uuid *build, int64_t most,
                 GError **error)
{
    int64_t count;
    if (!db_exec(txn,
                 "INSERT INTO template_tags (template, tag, build, created_us) VALUES ($1, $2, $3, $4)"
                 " ON CONFLICT (template, tag) DO UPDATE SET build = $3, created_us = $4",
                 DB_ARGS(db_uuid(template), db_text(tag), db_uuid(build), db_int(clock_wall_us())), error) ||
        !db_get_int(txn, "SELECT count(*) FROM template_tags WHERE template = $1", DB_ARGS(db_uuid(template)),
                    &count, error))
        return false;
    if (count > most)
        return fail(error, BERTH_ERROR_CONFLICT, "a template can have %" PRId64 " tags; remove one first",
                    most);
    return mark_updated(txn, template, error);
}

bool tag_row_delete(Txn *txn, const Uuid *template, const char *tag, GError **error)
{
    return db_exec(txn, "DELETE FROM template_tags WHERE template = $1 AND tag = $2",
                   DB_ARGS(db_uuid(template), db_text(tag)), error) &&
           mark_updated(txn, template, error);
}
