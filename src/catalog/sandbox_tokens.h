/* The sandbox_tokens table: which API keys have been given a token for which sandbox. It holds no token. */
#pragma once

#include "catalog/catalog.h"

typedef struct {
    Uuid sandbox, api_key;
} TokenRow;

bool token_row_exists(Txn *txn, const TokenRow *row, bool *exists, GError **error);
/* Repeatable. Fails with NOT_FOUND if the sandbox or the key has gone. */
bool token_row_put(Txn *txn, const TokenRow *row, GError **error);
/* Of one sandbox, or with NULL of all, in an array that frees its elements. */
GPtrArray *token_rows_list(Txn *txn, const Uuid *sandbox, GError **error);
