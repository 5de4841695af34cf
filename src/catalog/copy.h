#pragma once

#include "base/ctx.h"

/* Writes one moment of a SQLite catalog, which may be in use, to the empty file `to`. Deleted rows leave no
 * trace in the copy. */
bool catalog_copy_sqlite(const Ctx *ctx, const char *path, const char *to, GError **error);
