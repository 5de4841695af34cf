/* The few primitives that Berth needs, from OpenSSL. All are safe from any thread. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
    uint8_t bytes[32];
} Digest;

/* Wipe it with key_wipe() when done; `g_auto(Key)` does so. */
typedef struct {
    uint8_t bytes[32];
} Key;

typedef struct {
    char text[65];
} DigestText;

void key_wipe(Key *key);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Key, key_wipe)

/* For memory from g_malloc() that has held a secret. Takes NULL. */
void wipe_and_free(void *data);
/* `auto_wiped char *text = g_strdup(secret);` */
#define auto_wiped __attribute__((cleanup(wipe_and_free_at)))
static inline void wipe_and_free_at(void *pointer)
{
    wipe_and_free(*(void **)pointer);
}
/* A copy that is wiped when freed. */
GBytes *wiped_bytes_new(const void *data, size_t size);

/* From the kernel's generator. */
void crypto_random(void *out, size_t size);
Digest crypto_sha256(const void *data, size_t size);
Digest crypto_hmac(const Key *key, const void *data, size_t size);
/* In constant time. */
bool digest_equal(const Digest *a, const Digest *b);
/* Likewise, for tokens. */
bool secret_text_equal(const char *a, const char *b);
DigestText digest_format(const Digest *digest);

/* AES-256-GCM with a random nonce. `purpose` is authenticated too, so that a sealed value cannot be moved
 * to another place. */
GBytes *crypto_seal(const Key *key, const char *purpose, const void *data, size_t size);
/* Fails with CORRUPT unless the key, the purpose and every byte are right. The result is wiped when freed. */
GBytes *crypto_open(const Key *key, const char *purpose, GBytes *sealed, GError **error);
