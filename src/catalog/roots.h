/* Every reference from the catalog into the store. A table that gains one must be added to the query here,
 * or the collector will take its data. */
#pragma once

#include "catalog/catalog.h"

typedef struct {
    char *name; /* "snapshot snap_..." */
    Uuid org;
    GBytes *root; /* sealed */
} RootRow;

/* An array of RootRow that frees its elements. */
GPtrArray *root_rows_all(Txn *txn, GError **error);
