/* The organizations table. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

typedef struct {
    Uuid id;
    char *name;
    GBytes *wrapped_key; /* its data key, as the keyring wrapped it */
    int64_t created_us;
    char *key_provider, *key_name; /* what wraps it; "" and "" once the key has been destroyed */
    int64_t wrapped_us;
} OrgRow;

void org_row_free(OrgRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrgRow, org_row_free)

/* Fails with EXISTS if the id or the name is taken. */
bool org_row_insert(Txn *txn, const OrgRow *row, GError **error);
OrgRow *org_row_get(Txn *txn, const Uuid *id, GError **error);
bool org_rows_count(Txn *txn, int64_t *count, GError **error);
/* An array that frees its elements. */
GPtrArray *org_rows_all(Txn *txn, GError **error);

/* Fails with CONFLICT unless the wrapped key is still that of `row`. */
bool org_row_rewrap(Txn *txn, const OrgRow *row, const char *provider, const char *key_name, GBytes *wrapped,
                    GError **error);

/* Destroys its data key, and deletes its API keys. */
bool org_row_begin_deleting(Txn *txn, const Uuid *id, GError **error);
bool org_row_is_being_deleted(const OrgRow *row);
/* With all the rows that it owns, but for those of its packs, which are the collector's. */
bool org_row_delete(Txn *txn, const Uuid *id, GError **error);
