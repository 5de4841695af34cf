#include "store/pairing.h"

#include "catalog/writers.h"
#include "store/pack.h"

#include <string.h>

#define MARKER_PREFIX "catalog-"
#define MARKER_TEXT "The packs here belong to the Berth catalog that this object is named after.\n"

static char *marker_name(Catalog *catalog, const Ctx *ctx, GError **error)
{
    Uuid id = uuid_random();
    g_autoptr(Txn) txn = txn_begin(catalog, ctx, TXN_DURABLE, error);
    return txn && store_identity_offer(txn, &id, error) && txn_commit(txn, error)
               ? g_strconcat(MARKER_PREFIX, id_format_compact(&id).text, NULL)
               : NULL;
}

static bool fail_foreign(GError **error)
{
    return fail(
        error, BERTH_ERROR_PRECONDITION,
        "the store belongs to another catalog: check catalog.url, or give this catalog a store of its own");
}

bool pairing_check(Catalog *catalog, const Ctx *ctx, const GPtrArray *names, GError **error)
{
    for (guint i = 0; i < names->len; i++) {
        if (!g_str_has_prefix(names->pdata[i], MARKER_PREFIX))
            continue;
        g_autofree char *ours = marker_name(catalog, ctx, error);
        if (!ours || !g_str_equal(ours, names->pdata[i]))
            return ours && fail_foreign(error);
    }
    return true;
}

static bool check_packs(Catalog *catalog, const Ctx *ctx, const GPtrArray *names, bool may_lack,
                        GError **error)
{
    g_autoptr(Txn) txn = txn_begin(catalog, ctx, TXN_READ, error);
    int64_t recorded;
    if (!txn || !pack_rows_count(txn, &recorded, error))
        return false;
    bool has_packs = false, in_common = false;
    for (guint i = 0; i < names->len && !in_common; i++) {
        has_packs |= pack_name_parse(names->pdata[i], &(Uuid){ 0 });
        if (!pack_row_exists(txn, names->pdata[i], &in_common, error))
            return false;
    }
    if (has_packs)
        return in_common || fail_foreign(error);
    return recorded == 0 || may_lack ||
           fail(error, BERTH_ERROR_PRECONDITION,
                "the store has none of the catalog's packs: check store.url, or copy them with `berth admin "
                "move`");
}

static bool pair(Catalog *catalog, Objects *objects, const Ctx *ctx, bool may_lack, GError **error)
{
    g_autofree char *marker = marker_name(catalog, ctx, error);
    g_autoptr(GError) cause = NULL;
    if (!marker || objects->size(objects, ctx, marker, &cause) >= 0)
        return marker != NULL;
    if (!ctx_check(ctx, NULL))
        return fail_with(error, cause);
    /* The failure of a listing says more than that of a question about one name. */
    g_autoptr(GPtrArray) names = objects->list(objects, ctx, error);
    if (!names || !pairing_check(catalog, ctx, names, error))
        return false;

    /* Another node may have paired them meanwhile, and begun to write. */
    g_autoptr(GError) mismatch = NULL;
    if (!check_packs(catalog, ctx, names, may_lack, &mismatch))
        return objects->size(objects, ctx, marker, NULL) >= 0 || fail_with(error, mismatch);
    return objects->put(objects, ctx, marker, MARKER_TEXT, strlen(MARKER_TEXT), error);
}

bool pairing_ensure(Catalog *catalog, Objects *objects, const Ctx *ctx, GError **error)
{
    return pair(catalog, objects, ctx, false, error);
}

bool pairing_begin(Catalog *catalog, Objects *objects, const Ctx *ctx, GError **error)
{
    return pair(catalog, objects, ctx, true, error);
}
