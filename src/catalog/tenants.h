/* Organizations as callers know them: the rows of organizations.h, without their keys. */
#pragma once

#include "catalog/api_keys.h"

#define ID_ORG "org_"

/* Free one with g_free(). */
typedef struct {
    Uuid id;
    char name[ORG_NAME_MAX_BYTES + 1];
    int64_t created_us;
} TenantRow;

/* `reference` is an id or a name. */
TenantRow *tenant_row_find(Txn *txn, const char *reference, GError **error);
/* These two leave out the system organization. The list is newest first, and frees its elements. */
GPtrArray *tenant_rows_list(Txn *txn, const ListPosition *after, size_t limit, GError **error);
bool tenant_rows_count(Txn *txn, int64_t *count, GError **error);
/* Holds off every other transaction that locks this organization, on any node, until this one ends. Call it
 * before counting what a limit applies to. Fails with NOT_FOUND. */
bool tenant_row_lock(Txn *txn, const Uuid *id, GError **error);
