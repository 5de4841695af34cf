/* A P-256 key with its certificate: the root, a gateway's issuer, or the leaf for one name.
 *
 * Keys are stored as raw numbers, since OpenSSL 3.0 takes longer to encode or decode one than to sign. */
#pragma once

#include "base/error.h"

#include <openssl/x509.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)

/* Starts zeroed. Once it is filled in, any number of threads may sign with it. */
typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} Signer;

typedef enum {
    CERTIFICATE_ROOT,
    CERTIFICATE_ISSUER,
    CERTIFICATE_LEAF,
} CertificateKind;

EVP_PKEY *signer_new_key(GError **error);
/* A certificate for `key`. `by` is NULL for a root. `name` is a leaf's host name or address, else NULL. */
X509 *signer_certify(const Signer *by, CertificateKind kind, EVP_PKEY *key, const char *name, GError **error);

/* Wiped when freed. */
GBytes *signer_encode(const Signer *signer, GError **error);
/* Fails with CORRUPT. */
bool signer_decode(GBytes *encoded, Signer *signer, GError **error);
void signer_clear(Signer *signer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Signer, signer_clear)
