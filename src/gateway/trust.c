/* Parsing a host's roots takes OpenSSL 3.0 tens of milliseconds and a megabyte, which no keeper can spare.
 * So a pack holds them unparsed, behind an index by subject, and a handshake loads those that it names. */
#include "gateway/trust.h"

#include "base/fs.h"
#include "base/io.h"
#include "base/log.h"
#include "gateway/certificates.h"
#include "gateway/signer.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <pthread.h>

#define BUNDLE_MAX_BYTES (16 * MIB)
/* An operator's file may hold intermediates too, each of which names the next. */
#define LOAD_DEPTH_MAX 4

/* A pack is a 32-bit count, that many of these, and the certificates. It never leaves this machine. */
typedef struct {
    uint32_t subject_hash, offset, size; /* the offset counts from the end of the index */
} Entry;

typedef struct {
    GArray *index;
    GByteArray *certificates;
} Packer;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_NAME, X509_NAME_free)

static uint32_t hash_name(const X509_NAME *name)
{
    return (uint32_t)X509_NAME_hash_ex(name, NULL, NULL, NULL);
}

/* Steps into the two outer sequences, and over the version, serial, algorithm, issuer and validity. */
static X509_NAME *read_subject(const uint8_t *der, long size)
{
    const uint8_t *end = der + size;
    for (int step = 0; step < 6;) {
        long length;
        int tag, class;
        if (ASN1_get_object(&der, &length, &tag, &class, end - der) & 0x80)
            return NULL;
        der += step >= 2 ? length : 0;
        step += class == V_ASN1_UNIVERSAL;
    }
    return d2i_X509_NAME(NULL, &der, end - der);
}

static bool add_certificate(Packer *packer, const uint8_t *der, long size)
{
    g_autoptr(X509_NAME) subject = read_subject(der, size);
    if (!subject)
        return false;
    Entry entry = { hash_name(subject), packer->certificates->len, (uint32_t)size };
    g_array_append_val(packer->index, entry);
    g_byte_array_append(packer->certificates, der, entry.size);
    return true;
}

static bool add_file(Packer *packer, const char *path, GError **error)
{
    g_autoptr(GBytes) text = fs_read(path, BUNDLE_MAX_BYTES, error);
    if (!text)
        return false;
    g_autoptr(BIO) in = BIO_new_mem_buf(g_bytes_get_data(text, NULL), (int)g_bytes_get_size(text));
    size_t count = 0;
    bool sound = true;
    uint8_t *der;
    long size;
    ERR_clear_error();
    while (sound && PEM_bytes_read_bio(&der, &size, NULL, PEM_STRING_X509, in, NULL, "")) {
        sound = add_certificate(packer, der, size);
        count += sound;
        OPENSSL_free(der);
    }
    sound = sound && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    if (!sound)
        return fail(error, BERTH_ERROR_INVALID, "certificate %zu of %s is damaged", count + 1, path);
    return count > 0 || fail(error, BERTH_ERROR_INVALID, "%s holds no PEM certificate", path);
}

static void add_host_roots(Packer *packer)
{
    const char *const places[] = { g_getenv(X509_get_default_cert_file_env()), X509_get_default_cert_file(),
                                   "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt" };
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autoptr(GError) error = NULL;
        if (!places[i] || !g_file_test(places[i], G_FILE_TEST_EXISTS))
            continue;
        if (!add_file(packer, places[i], &error))
            log_warning("cannot read all of this host's trusted certificates: %s", error->message);
        return;
    }
    log_warning("this host trusts no certificates, so sandboxes cannot reach public HTTPS servers; install "
                "ca-certificates");
}

int trust_pack(const char *ca_file, GError **error)
{
    g_autoptr(GArray) index = g_array_new(FALSE, FALSE, sizeof(Entry));
    g_autoptr(GByteArray) certificates = g_byte_array_new();
    Packer packer = { index, certificates };
    g_autoptr(GError) cause = NULL;
    if (ca_file && !add_file(&packer, ca_file, &cause)) {
        fail(error, BERTH_ERROR_INVALID, "%s", cause->message);
        return -1;
    }
    add_host_roots(&packer);

    uint32_t count = index->len;
    GByteArray *pack = g_byte_array_new();
    g_byte_array_append(pack, (const uint8_t *)&count, sizeof count);
    g_byte_array_append(pack, (const uint8_t *)index->data, count * sizeof(Entry));
    g_byte_array_append(pack, certificates->data, certificates->len);
    g_autoptr(GBytes) bytes = g_byte_array_free_to_bytes(pack);
    return fs_sealed_copy("berth-trust", bytes, error);
}

GPtrArray *trust_list(const char *ca_file, GError **error)
{
    g_autoptr(GArray) index = g_array_new(FALSE, FALSE, sizeof(Entry));
    g_autoptr(GByteArray) certificates = g_byte_array_new();
    Packer packer = { index, certificates };
    if (!ca_file)
        add_host_roots(&packer);
    else if (!add_file(&packer, ca_file, error))
        return NULL;
    GPtrArray *list = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    for (unsigned i = 0; i < index->len; i++) {
        const Entry *entry = &g_array_index(index, Entry, i);
        g_ptr_array_add(list, g_bytes_new(certificates->data + entry->offset, entry->size));
    }
    return list;
}

typedef struct {
    int fd;
    X509_STORE_CTX *check;
    const Entry *index;
    uint32_t count;
} Loader;

static X509 *read_certificate(const Loader *loader, const Entry *entry)
{
    g_autofree uint8_t *der = g_malloc(entry->size);
    const uint8_t *in = der;
    uint64_t offset = sizeof loader->count + loader->count * sizeof(Entry) + entry->offset;
    return io_pread_exact(loader->fd, der, entry->size, offset, NULL) ? d2i_X509(NULL, &in, entry->size)
                                                                      : NULL;
}

static void load_issuers(const Loader *loader, const X509 *of, int depth)
{
    const X509_NAME *name = X509_get_issuer_name(of);
    X509_OBJECT *known = X509_STORE_CTX_get_obj_by_subject(loader->check, X509_LU_X509, name);
    X509_OBJECT_free(known);
    if (known || depth == LOAD_DEPTH_MAX)
        return;
    uint32_t hash = hash_name(name);
    for (uint32_t i = 0; i < loader->count; i++) {
        g_autoptr(X509) root =
            loader->index[i].subject_hash == hash ? read_certificate(loader, &loader->index[i]) : NULL;
        if (root && X509_STORE_add_cert(X509_STORE_CTX_get0_store(loader->check), root))
            load_issuers(loader, root, depth + 1);
    }
}

static int verify_chain(X509_STORE_CTX *check, void *data)
{
    /* A thread that finds one root of a name must find them all. */
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    Loader loader = { .fd = GPOINTER_TO_INT(data), .check = check };
    if (!io_pread_exact(loader.fd, &loader.count, sizeof loader.count, 0, NULL))
        return 0;
    g_autofree Entry *index = g_new(Entry, loader.count);
    if (!io_pread_exact(loader.fd, index, loader.count * sizeof *index, sizeof loader.count, NULL))
        return 0;
    loader.index = index;

    STACK_OF(X509) *presented = X509_STORE_CTX_get0_untrusted(check);
    pthread_mutex_lock(&loading);
    for (int i = 0; i < sk_X509_num(presented); i++)
        load_issuers(&loader, sk_X509_value(presented, i), 0);
    pthread_mutex_unlock(&loading);
    return X509_verify_cert(check) > 0;
}

TlsConfig *trust_config_new(int trust_fd, GError **error)
{
    TlsConfig *config = tls_config_new_bare_client(error);
    if (!config)
        return NULL;
    SSL_CTX_set_cert_verify_callback(config, verify_chain, GINT_TO_POINTER(trust_fd));
    /* Many servers close without a word, and clients take that for the end. HTTP's framing tells the rest. */
    SSL_CTX_set_options(config, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_ciphersuites(config,
                             "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    return config;
}
