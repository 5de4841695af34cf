/* The secrets table. */
#pragma once

#include "catalog/catalog.h"

#include <jansson.h>

#define ID_SECRET "sec_"

typedef struct {
    Uuid id, org;
    char *name;       /* in lower case */
    int64_t version;  /* from 1; rises with each new value */
    json_t *hosts;    /* an array of names and wildcards; NULL if it may go to any */
    json_t *metadata; /* an object of strings */
    GBytes *sealed_value;
    int64_t created_us, updated_us;
} SecretRow;

void secret_row_free(SecretRow *row);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SecretRow, secret_row_free)

/* Inserts version 1, or replaces the version before the row's. Fails with EXISTS if another write came first.
 */
bool secret_row_put(Txn *txn, const SecretRow *row, GError **error);
SecretRow *secret_row_get(Txn *txn, const Uuid *org, const char *name, GError **error);
bool secret_row_delete(Txn *txn, const Uuid *org, const char *name, GError **error);
/* Newest first: an array of SecretRow that frees its elements. `after` may be NULL. */
GPtrArray *secret_rows_list(Txn *txn, const Uuid *org, const ListPosition *after, size_t limit,
                            GError **error);
bool secret_rows_count(Txn *txn, const Uuid *org, int64_t *count, GError **error);
