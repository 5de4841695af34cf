#include "oci/digest.h"

#include "base/crypto.h"
#include "base/text.h"

#include <openssl/evp.h>
#include <string.h>

#define PREFIX_BYTES (sizeof "sha256:" - 1)

struct Verifier {
    EVP_MD_CTX *state;
    OciDigest expected;
};

bool oci_digest_parse(const char *text, OciDigest *digest, GError **error)
{
    size_t digits = g_str_has_prefix(text, "sha256:") ? 64 : g_str_has_prefix(text, "sha512:") ? 128 : 0;
    if (digits == 0 || strspn(text + PREFIX_BYTES, "0123456789abcdef") != digits ||
        text[PREFIX_BYTES + digits] != '\0')
        return fail(error, BERTH_ERROR_INVALID,
                    "a digest must be \"sha256:\" and 64 lower-case hex digits, or \"sha512:\" and 128");
    g_strlcpy(digest->text, text, sizeof digest->text);
    return true;
}

OciDigest oci_digest_of(GBytes *bytes)
{
    Digest sum = crypto_sha256(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    OciDigest digest = { "sha256:" };
    hex_encode(sum.bytes, sizeof sum.bytes, digest.text + PREFIX_BYTES);
    return digest;
}

Verifier *verifier_new(const OciDigest *expected)
{
    Verifier *verifier = g_new(Verifier, 1);
    *verifier = (Verifier){ EVP_MD_CTX_new(), *expected };
    const EVP_MD *algorithm = g_str_has_prefix(expected->text, "sha512:") ? EVP_sha512() : EVP_sha256();
    if (!verifier->state || !EVP_DigestInit_ex(verifier->state, algorithm, NULL))
        g_error("OpenSSL cannot compute SHA-2");
    return verifier;
}

void verifier_free(Verifier *verifier)
{
    EVP_MD_CTX_free(verifier->state);
    g_free(verifier);
}

void verifier_add(Verifier *verifier, const void *data, size_t size)
{
    EVP_DigestUpdate(verifier->state, data, size);
}

bool verifier_finish(Verifier *verifier, const char *what, GError **error)
{
    uint8_t sum[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal_ex(verifier->state, sum, &size);
    OciDigest found = verifier->expected;
    hex_encode(sum, size, found.text + PREFIX_BYTES);
    return strcmp(found.text, verifier->expected.text) == 0 ||
           fail(error, BERTH_ERROR_INVALID, "its contents do not match its %s: expected %s, but got %s", what,
                verifier->expected.text, found.text);
}
