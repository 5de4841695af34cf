#include "gateway/certificates.h"

#include "gateway/signer.h"
#include "http/tls.h"

#include <openssl/pem.h>

struct Authority {
    Signer root;
    char *pem;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)

static GBytes *make_signer(const Signer *by, CertificateKind kind, GError **error)
{
    g_auto(Signer) made = { .key = signer_new_key(error) };
    made.certificate = made.key ? signer_certify(by, kind, made.key, NULL, error) : NULL;
    return made.certificate ? signer_encode(&made, error) : NULL;
}

GBytes *authority_create(GError **error)
{
    return make_signer(NULL, CERTIFICATE_ROOT, error);
}

Authority *authority_open(GBytes *stored, GError **error)
{
    g_autoptr(Authority) authority = g_new0(Authority, 1);
    if (!signer_decode(stored, &authority->root, error))
        return NULL;

    g_autoptr(BIO) memory = BIO_new(BIO_s_mem());
    if (!memory || !PEM_write_bio_X509(memory, authority->root.certificate))
        return fail_null(error, BERTH_ERROR_INTERNAL, "cannot write a certificate: %s", tls_take_reason());
    char *text;
    long size = BIO_get_mem_data(memory, &text);
    authority->pem = g_strndup(text, (size_t)size);
    return g_steal_pointer(&authority);
}

void authority_free(Authority *authority)
{
    signer_clear(&authority->root);
    g_free(authority->pem);
    g_free(authority);
}

const char *authority_certificate_pem(const Authority *authority)
{
    return authority->pem;
}

GBytes *authority_issue(const Authority *authority, GError **error)
{
    return make_signer(&authority->root, CERTIFICATE_ISSUER, error);
}
