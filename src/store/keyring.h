/* Wraps each organization's data key, so that the catalog never holds one in the clear. */
#pragma once

#include "base/crypto.h"
#include "base/ctx.h"
#include "base/uuid.h"

typedef struct Keyring Keyring;

/* The wrapping key is in this file. It is made, with mode 0600, if it is missing and `may_create` is set. */
Keyring *keyring_open_file(const char *path, bool may_create, GError **error);
void keyring_free(Keyring *keyring);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Keyring, keyring_free)

GBytes *keyring_wrap(Keyring *keyring, const Ctx *ctx, const Uuid *org, const Key *key, GError **error);
bool keyring_unwrap(Keyring *keyring, const Ctx *ctx, const Uuid *org, GBytes *wrapped, Key *key,
                    GError **error);
