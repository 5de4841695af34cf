/* A collection deletes every pack that its catalog does not name, so objects that several servers can reach
 * must belong to one catalog alone. An object named after that catalog says which. */
#pragma once

#include "catalog/catalog.h"
#include "store/objects.h"

/* Pairs the two if the objects belong to no catalog yet, and either both are empty or they have a pack in
 * common. Otherwise fails with PRECONDITION. */
bool pairing_ensure(Catalog *catalog, Objects *objects, const Ctx *ctx, GError **error);
/* For objects that are about to be filled with the catalog's packs: they may be empty though it is not. */
bool pairing_begin(Catalog *catalog, Objects *objects, const Ctx *ctx, GError **error);
/* Fails with PRECONDITION if this list of the objects shows that they belong to another catalog. */
bool pairing_check(Catalog *catalog, const Ctx *ctx, const GPtrArray *names, GError **error);
