/* Organizations, their API keys, and sealing under their data keys. */
#pragma once

#include "base/crypto.h"
#include "catalog/catalog.h"
#include "core/core.h"

/* In the data directory, with mode 0600: the first API key and a newline, for `berth env`. */
#define FIRST_KEY_FILE "api-key"

typedef struct OrgKeys OrgKeys;

/* Whether the catalog holds wrapped keys. If it does, the keyring must not make a new wrapping key. */
bool orgs_exist(Catalog *catalog, bool *exist, GError **error);

/* For core_open(), once the catalog and the keyring are open. At the first start it makes the system
 * organization, whose id is nil, the default one and its first API key. Fails with CORRUPT if the keyring is
 * not this catalog's. */
OrgKeys *orgs_open(Core *core, GError **error);
void orgs_close(OrgKeys *keys);

/* `api_key` is "berth_" or "e2b_" and 40 hex digits. Fails with UNAUTHORIZED. */
bool orgs_authenticate(Core *core, const Ctx *ctx, const char *api_key, Caller *caller, GError **error);

/* crypto_seal() and crypto_open() under the organization's data key. Do not call them in a transaction. */
GBytes *org_seal(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, const void *data,
                 size_t size, GError **error);
GBytes *org_open(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, GBytes *sealed,
                 GError **error);
/* A key for one purpose, made from the data key. */
bool org_derive_key(Core *core, const Ctx *ctx, const Uuid *org, const char *purpose, Key *derived,
                    GError **error);
