#include "core/orgs.h"

#include "base/cleanup.h"
#include "core/api_keys.h"
#include "core/internal.h"

#include <string.h>

typedef struct {
    Uuid org;
    Key key;
} DataKey;

struct OrgKeys {
    pthread_mutex_t lock;
    GHashTable *unwrapped; /* of DataKey, by its org */
};

static const Uuid system_org = { 0 };

bool orgs_exist(Catalog *catalog, bool *exist, GError **error)
{
    g_autoptr(Txn) txn = txn_begin(catalog, ctx_background(), TXN_READ, error);
    int64_t count;
    if (!txn || !org_rows_count(txn, &count, error))
        return false;
    *exist = count > 0;
    return true;
}

OrgRow *org_row_new(Core *core, const Uuid *id, const char *name, GError **error)
{
    g_auto(Key) key;
    crypto_random(&key, sizeof key);
    GBytes *wrapped = keyring_wrap(core->keyring, ctx_background(), id, &key, error);
    if (!wrapped)
        return NULL;
    OrgRow *row = g_new(OrgRow, 1);
    *row = (OrgRow){ *id, g_strdup(name), wrapped, clock_wall_us() };
    return row;
}

/* The key's file is written before the rows. A crash in between leaves no organization, so the next start
 * begins again; the other order could leave a key that nobody knows. */
static bool first_start(Core *core, GError **error)
{
    Uuid default_org = uuid_random();
    g_autoptr(OrgRow) system_row = org_row_new(core, &system_org, "system", error);
    g_autoptr(OrgRow) default_row = system_row ? org_row_new(core, &default_org, "default", error) : NULL;
    ApiKeyRow key_row;
    if (!default_row || !api_key_make_first(core, &default_org, &key_row, error))
        return false;

    g_autoptr(Txn) txn = txn_begin(core->catalog, ctx_background(), TXN_DURABLE, error);
    return txn && org_row_insert(txn, system_row, error) && org_row_insert(txn, default_row, error) &&
           api_key_row_insert(txn, &key_row, error) && txn_commit(txn, error);
}

static OrgRow *read_org(Core *core, const Ctx *ctx, const Uuid *org, GError **error)
{
    g_autoptr(Txn) txn = txn_begin(core->catalog, ctx, TXN_READ, error);
    return txn ? org_row_get(txn, org, error) : NULL;
}

static bool unwrap_key(Core *core, const Ctx *ctx, const Uuid *org, Key *key, GError **error)
{
    g_autoptr(OrgRow) row = read_org(core, ctx, org, error);
    return row && keyring_unwrap(core->keyring, ctx, org, row->wrapped_key, key, error);
}

static void data_key_free(void *data)
{
    DataKey *entry = data;
    key_wipe(&entry->key);
    g_free(entry);
}

OrgKeys *orgs_open(Core *core, GError **error)
{
    bool exist;
    if (!orgs_exist(core->catalog, &exist, error) || (!exist && !first_start(core, error)))
        return NULL;
    g_auto(Key) key;
    if (!unwrap_key(core, ctx_background(), &system_org, &key, error)) {
        fail_prefix(error, "cannot open the catalog in %s with the key file there",
                    core->config->server.data_dir);
        return NULL;
    }

    OrgKeys *keys = g_new(OrgKeys, 1);
    pthread_mutex_init(&keys->lock, NULL);
    keys->unwrapped = g_hash_table_new_full(uuid_hash, uuid_equal, NULL, data_key_free);
    return keys;
}

void orgs_close(OrgKeys *keys)
{
    g_hash_table_unref(keys->unwrapped);
    pthread_mutex_destroy(&keys->lock);
    g_free(keys);
}

static bool data_key(Core *core, const Ctx *ctx, const Uuid *org, Key *key, GError **error)
{
    OrgKeys *keys = core->org_keys;
    {
        hold_lock(&keys->lock);
        const DataKey *known = g_hash_table_lookup(keys->unwrapped, org);
        if (known) {
            *key = known->key;
            return true;
        }
    }
    if (!unwrap_key(core, ctx, org, key, error))
        return false;

    DataKey *entry = g_new(DataKey, 1);
    entry->org = *org;
    entry->key = *key;
    hold_lock(&keys->lock);
    g_hash_table_replace(keys->unwrapped, &entry->org, entry);
    return true;
}

GBytes *org_seal(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, const void *data,
                 size_t size, GError **error)
{
    g_auto(Key) key;
    return data_key(core, ctx, org, &key, error) ? crypto_seal(&key, purpose, data, size) : NULL;
}

GBytes *org_open(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, GBytes *sealed,
                 GError **error)
{
    g_auto(Key) key;
    return data_key(core, ctx, org, &key, error) ? crypto_open(&key, purpose, sealed, error) : NULL;
}

bool org_derive_key(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, Key *derived,
                    GError **error)
{
    g_auto(Key) key;
    if (!data_key(core, ctx, org, &key, error))
        return false;
    Digest digest = crypto_hmac(&key, purpose, strlen(purpose));
    memcpy(derived, &digest, sizeof *derived);
    explicit_bzero(&digest, sizeof digest);
    return true;
}
