/* The tests of the catalog and the store use SQLite and a directory, unless TEST_CATALOG_URL names an empty
 * PostgreSQL database, or TEST_STORE_URL an empty place in S3. Those serve one test, which -p chooses. */
#pragma once

#include "catalog/catalog.h"

static inline bool uses_postgres(void)
{
    return g_getenv("TEST_CATALOG_URL") != NULL;
}

static inline Catalog *backend_open_catalog(const char *sqlite_path, GError **error)
{
    return uses_postgres() ? catalog_open_postgres(g_getenv("TEST_CATALOG_URL"), 16, error)
                           : catalog_open_sqlite(sqlite_path, error);
}
