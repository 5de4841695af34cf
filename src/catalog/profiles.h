/* The profiles table: the lists of rules that operators have named through the API. */
#pragma once

#include "catalog/catalog.h"

typedef struct {
    char *name;
    char *rules; /* as in the configuration file */
} ProfileRow;

/* An array of ProfileRow that frees its elements. */
GPtrArray *profile_rows_list(Txn *txn, GError **error);
bool profile_row_put(Txn *txn, const char *name, const char *rules, GError **error);
/* Fails with NOT_FOUND. */
bool profile_row_delete(Txn *txn, const char *name, GError **error);
