/* Copies one catalog into another. */
#pragma once

#include "catalog/catalog.h"

/* Fails with EXISTS if the catalog has been used. */
bool catalog_check_unused(Txn *txn, GError **error);
/* From SQLite into a catalog that has not been used, all or nothing. Gives how many rows, or -1. */
int64_t catalog_transfer(Catalog *from, Catalog *to, const Ctx *ctx, GError **error);
