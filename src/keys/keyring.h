/* Wraps each organization's data key, so that the catalog never holds one in the clear.
 *
 * The operator defines the providers, and with them every path, program and address. An organization's
 * wrapping key is a provider's name and a key's. Calls block, and are safe from any thread. */
#pragma once

#include "base/crypto.h"
#include "base/ctx.h"
#include "base/uuid.h"

/* The server's own key file. Its one key has the name "". */
#define KEY_PROVIDER_DEFAULT "default"
#define KEY_NAME_MAX_BYTES 512
#define KEY_PROVIDER_TIMEOUT_MS (10 * MS_PER_SECOND)

typedef struct Keyring Keyring;

typedef struct {
    const char *provider, *key_name;
} WrappingKey;

#define WRAPPING_KEY_DEFAULT ((WrappingKey){ KEY_PROVIDER_DEFAULT, "" })

/* With the default provider alone, on this file. It is made, with mode 0600, if it is missing and
 * `may_create` is set. */
Keyring *keyring_open_file(const char *path, bool may_create, GError **error);
/* Before it is in use. `definitions` has, by name, "TYPE OPTION=VALUE ...". Fails with INVALID. */
bool keyring_add_providers(Keyring *keyring, GHashTable *definitions, GError **error);
void keyring_free(Keyring *keyring);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Keyring, keyring_free)

/* In byte order. The array borrows them. */
GPtrArray *keyring_provider_names(const Keyring *keyring);
/* NULL if there is no such provider. */
const char *keyring_provider_type(const Keyring *keyring, const char *provider);
/* Whether the operator lets this organization's own admins choose the provider. */
bool keyring_offers(const Keyring *keyring, const char *provider, const char *org_name);
/* Fails with INVALID. */
bool wrapping_key_check_name(WrappingKey wrapping, GError **error);

/* These two fail with REVOKED if the provider refuses the key, and otherwise with UNAVAILABLE. The message is
 * the provider's, and may name the host's files. The first proves that its result unwraps. */
GBytes *keyring_wrap(Keyring *keyring, const Ctx *ctx, WrappingKey wrapping, const Uuid *org, const Key *key,
                     GError **error);
bool keyring_unwrap(Keyring *keyring, const Ctx *ctx, WrappingKey wrapping, const Uuid *org, GBytes *wrapped,
                    Key *key, GError **error);

/* Gives the default provider a new key to wrap with. Its earlier ones still unwrap. */
bool keyring_renew_file(Keyring *keyring, GError **error);
