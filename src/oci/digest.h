/* Content digests: "sha256:HEX" or "sha512:HEX". */
#pragma once

#include "base/error.h"

typedef struct {
    char text[136];
} OciDigest;

/* Fails with INVALID. */
bool oci_digest_parse(const char *text, OciDigest *digest, GError **error);
/* Its SHA-256. */
OciDigest oci_digest_of(GBytes *bytes);

/* Hashes bytes as they pass, to compare them with a digest that oci_digest_parse() gave. */
typedef struct Verifier Verifier;

Verifier *verifier_new(const OciDigest *expected);
void verifier_free(Verifier *verifier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Verifier, verifier_free)

void verifier_add(Verifier *verifier, const void *data, size_t size);
/* Fails with INVALID. `what` is the digest's name in the image: "digest" or "diff_id". */
bool verifier_finish(Verifier *verifier, const char *what, GError **error);
