/* The organizations table. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

typedef struct {
    Uuid id;
    char *name;
    GBytes *wrapped_key; /* its data key, as the keyring wrapped it */
    int64_t created_us;
} OrgRow;

void org_row_free(OrgRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OrgRow, org_row_free)

/* Fails with EXISTS if the id or the name is taken. */
bool org_row_insert(Txn *txn, const OrgRow *row, GError **error);
OrgRow *org_row_get(Txn *txn, const Uuid *id, GError **error);
bool org_rows_count(Txn *txn, int64_t *count, GError **error);
