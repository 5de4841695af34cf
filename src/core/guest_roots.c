#include "core/guest_roots.h"

#include "base/io.h"
#include "base/log.h"
#include "gateway/certificates.h"

#include <openssl/pem.h>
#include <string.h>

/* Of DER. A certificate travels as that and as PEM, and all must fit one frame. */
#define CERTIFICATES_MAX_BYTES (384 * KIB)

#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
/* The customary password in UTF-16, and the format's fixed salt. Java reads the store without it. */
#define JKS_DIGEST_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

struct GuestRoots {
    GString *own, *public, *hashes;
    GByteArray *java_store;
    GuestTrust message;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)

void guest_roots_free(GuestRoots *roots)
{
    g_string_free(roots->own, TRUE);
    g_string_free(roots->public, TRUE);
    g_string_free(roots->hashes, TRUE);
    g_byte_array_unref(roots->java_store);
    g_free(roots);
}

static void append_pem(GString *text, GBytes *der)
{
    g_autoptr(BIO) out = BIO_new(BIO_s_mem());
    PEM_write_bio(out, PEM_STRING_X509, "", g_bytes_get_data(der, NULL), (long)g_bytes_get_size(der));
    char *data;
    long size = BIO_get_mem_data(out, &data);
    g_string_append_len(text, data, size);
}

static GBytes *decode_pem(const char *text)
{
    g_autoptr(BIO) in = BIO_new_mem_buf(text, -1);
    uint8_t *der = NULL;
    long size = 0;
    PEM_bytes_read_bio(&der, &size, NULL, PEM_STRING_X509, in, NULL, NULL);
    GBytes *bytes = g_bytes_new(der, (size_t)size);
    OPENSSL_free(der);
    return bytes;
}

static bool add_own(GuestRoots *roots, GBytes *der, GError **error)
{
    const uint8_t *in = g_bytes_get_data(der, NULL);
    X509 *certificate = d2i_X509(NULL, &in, (long)g_bytes_get_size(der));
    if (!certificate)
        return fail(error, BERTH_ERROR_INVALID, "[egress] ca_file holds a damaged certificate");
    g_string_append_printf(roots->hashes, "%08lx%c", X509_subject_name_hash(certificate), '\0');
    X509_free(certificate);
    append_pem(roots->own, der);
    return true;
}

static void append_number(GByteArray *out, uint64_t value, int bytes)
{
    while (bytes-- > 0)
        g_byte_array_append(out, &(uint8_t){ (uint8_t)(value >> 8 * bytes) }, 1);
}

static void append_text(GByteArray *out, const char *text)
{
    append_number(out, strlen(text), 2);
    g_byte_array_append(out, (const uint8_t *)text, (unsigned)strlen(text));
}

/* JKS, since every Java reads its certificates with no password, whatever type of store it expects. */
static void write_java_store(GByteArray *out, const GPtrArray *certificates)
{
    append_number(out, JKS_MAGIC, 4);
    append_number(out, JKS_VERSION, 4);
    append_number(out, certificates->len, 4);
    for (unsigned i = 0; i < certificates->len; i++) {
        g_autofree char *alias = i == 0 ? g_strdup("berth") : g_strdup_printf("root-%u", i);
        size_t size;
        const uint8_t *der = g_bytes_get_data(certificates->pdata[i], &size);
        append_number(out, JKS_TRUSTED_CERTIFICATE, 4);
        append_text(out, alias);
        append_number(out, 0, 8); /* when it was added */
        append_text(out, "X.509");
        append_number(out, size, 4);
        g_byte_array_append(out, der, (unsigned)size);
    }
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA1);
    g_checksum_update(sum, (const uint8_t *)JKS_DIGEST_PREFIX, sizeof JKS_DIGEST_PREFIX - 1);
    g_checksum_update(sum, out->data, out->len);
    uint8_t digest[SHA_DIGEST_LENGTH];
    g_checksum_get_digest(sum, digest, &(size_t){ sizeof digest });
    g_byte_array_append(out, digest, sizeof digest);
}

static bool contains(GPtrArray *certificates, GBytes *der)
{
    return g_ptr_array_find_with_equal_func(certificates, der, g_bytes_equal, NULL);
}

/* The installation's root, then those of `ca_file` that are not public too. */
static GPtrArray *list_own(const char *root_pem, const char *ca_file, GPtrArray *public, GError **error)
{
    g_autoptr(GPtrArray) extra = ca_file ? trust_list(ca_file, error) : g_ptr_array_new();
    if (!extra) {
        fail_prefix(error, "[egress] ca_file");
        return NULL;
    }
    GPtrArray *own = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_add(own, decode_pem(root_pem));
    for (unsigned i = 0; i < extra->len; i++)
        if (!contains(public, extra->pdata[i]) && !contains(own, extra->pdata[i]))
            g_ptr_array_add(own, g_bytes_ref(extra->pdata[i]));
    return own;
}

/* `all` starts with the own roots, and gains the public ones that there is room for. */
static bool gather(GuestRoots *roots, GPtrArray *all, const GPtrArray *public, GError **error)
{
    size_t bytes = 0;
    for (unsigned i = 0; i < all->len; i++) {
        if ((bytes += g_bytes_get_size(all->pdata[i])) > CERTIFICATES_MAX_BYTES)
            return fail(error, BERTH_ERROR_TOO_LARGE,
                        "[egress] ca_file has over %d KiB of certificates; keep just your own roots in it",
                        (int)(CERTIFICATES_MAX_BYTES / KIB));
        if (!add_own(roots, all->pdata[i], error))
            return false;
    }
    for (unsigned i = 0; i < public->len; i++) {
        if ((bytes += g_bytes_get_size(public->pdata[i])) > CERTIFICATES_MAX_BYTES) {
            log_warning("guests are given only the first %u of this host's %u roots", i, public->len);
            break;
        }
        append_pem(roots->public, public->pdata[i]);
        g_ptr_array_add(all, g_bytes_ref(public->pdata[i]));
    }
    return true;
}

GuestRoots *guest_roots_new(const char *root_pem, const char *ca_file, GError **error)
{
    g_autoptr(GuestRoots) roots = g_new(GuestRoots, 1);
    *roots = (GuestRoots){ g_string_new(NULL), g_string_new(NULL), g_string_new(NULL), g_byte_array_new() };
    g_autoptr(GPtrArray) public = trust_list(NULL, NULL);
    g_autoptr(GPtrArray) all = list_own(root_pem, ca_file, public, error);
    if (!all || !gather(roots, all, public, error))
        return NULL;
    write_java_store(roots->java_store, all);
    roots->message = (GuestTrust){
        .roots = roots->own->str,
        .subject_hashes = { roots->hashes->str, (uint32_t)roots->hashes->len },
        .public_roots = roots->public->str,
        .java_store = { roots->java_store->data, roots->java_store->len },
    };
    return g_steal_pointer(&roots);
}

const GuestTrust *guest_roots_message(const GuestRoots *roots)
{
    return &roots->message;
}

Digest guest_roots_digest(const GuestRoots *roots)
{
    return crypto_sha256(roots->own->str, roots->own->len);
}
