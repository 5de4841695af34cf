/* The ports of sandboxes that have been given a URL. Their rows go with the sandbox's. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"

typedef struct {
    Uuid sandbox, org;
    uint16_t port;
    bool is_public;
    Digest token_hash; /* unless it is public */
    int64_t created_us;
    Uuid api_key; /* that opened it */
} PortRow;

/* Replaces the row of that port, if there is one. */
bool port_row_put(Txn *txn, const PortRow *row, GError **error);
/* A missing row is no error. */
bool port_row_delete(Txn *txn, const Uuid *sandbox, uint16_t port, GError **error);
bool port_rows_delete_public(Txn *txn, const Uuid *org, GError **error);
/* Of any organization. Free it with g_free(). */
PortRow *port_row_get(Txn *txn, const Uuid *sandbox, uint16_t port, GError **error);
/* Those above `after_port`, in order, in an array that frees its elements. */
GPtrArray *port_rows_list(Txn *txn, const Uuid *sandbox, int64_t after_port, GError **error);
