/* Organizations, and sealing under their data keys. */
#pragma once

#include "base/crypto.h"
#include "catalog/organizations.h"
#include "core/core.h"

typedef struct OrgKeys OrgKeys;

/* Whether the catalog holds wrapped keys. If it does, the keyring must not make a new wrapping key. */
bool orgs_exist(Catalog *catalog, bool *exist, GError **error);

/* For core_open(), once the catalog and the keyring are open. At the first start it makes the system
 * organization, whose id is nil, the default one and its first API key. Fails with CORRUPT if the keyring is
 * not this catalog's. */
OrgKeys *orgs_open(Core *core, GError **error);
void orgs_close(OrgKeys *keys);

/* A new organization with a new data key, for the caller to insert. */
OrgRow *org_row_new(Core *core, const Uuid *id, const char *name, GError **error);

/* crypto_seal() and crypto_open() under the organization's data key. Do not call them in a transaction. */
GBytes *org_seal(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, const void *data,
                 size_t size, GError **error);
GBytes *org_open(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, GBytes *sealed,
                 GError **error);
/* A key for one purpose, made from the data key. */
bool org_derive_key(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, Key *derived,
                    GError **error);
