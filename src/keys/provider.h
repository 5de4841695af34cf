/* What the keyring needs of a kind of key provider. Calls block, and are safe from any thread. */
#pragma once

#include "base/crypto.h"
#include "base/ctx.h"
#include "base/uuid.h"

#define WRAPPED_MAX_BYTES 8192

typedef struct {
    const char *key_name; /* has passed the keyring's check */
    Uuid org;             /* what is wrapped for one organization must not unwrap for another */
} KeyUse;

typedef struct {
    const char *name;
    const char *const *required, *const *optional; /* its options; each list ends with NULL */
    /* Whether a key's name can safely be a tenant's to choose. */
    bool suits_tenants;

    /* Reaches nothing yet, so that a server starts while its provider is away. `options` outlives it. */
    void *(*open)(GHashTable *options, GError **error);
    void (*close)(void *self);
    /* REVOKED is for a provider that was reached and refused the key. Any other failure is an outage. */
    GBytes *(*wrap)(void *self, const Ctx *ctx, const KeyUse *use, const Key *key, GError **error);
    GBytes *(*unwrap)(void *self, const Ctx *ctx, const KeyUse *use, GBytes *wrapped, GError **error);
} ProviderType;

extern const ProviderType file_provider, pkcs11_provider, kms_provider, command_provider;

/* The text that binds a wrapped key to its organization. */
char *key_use_purpose(const KeyUse *use);
/* Fails with INVALID unless the option is an absolute path. */
bool provider_check_path(GHashTable *options, const char *name, GError **error);
/* These two give what is wiped when freed. The second gives NULL unless the text is base64, of at most
 * WRAPPED_MAX_BYTES. */
char *provider_encode(const void *data, size_t size);
GBytes *provider_decode(const char *text);
