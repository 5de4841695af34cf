#include "gateway/minter.h"

#include "base/cleanup.h"
#include "base/crypto.h"
#include "base/throttle.h"
#include "gateway/signer.h"

#include <openssl/ssl.h>
#include <string.h>

struct Minter {
    Throttle mints;

    pthread_mutex_t lock;
    GBytes *encoded_issuer;
    Signer issuer;
    TlsConfig *config;
    EVP_PKEY *leaf_key;
    GHashTable *leaves; /* of X509, by name */
};

Minter *minter_new(void)
{
    Minter *minter = g_new0(Minter, 1);
    throttle_init(&minter->mints, MINTS_PER_SECOND);
    pthread_mutex_init(&minter->lock, NULL);
    minter->leaves = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)X509_free);
    return minter;
}

static void forget_issuer(Minter *minter)
{
    g_clear_pointer(&minter->encoded_issuer, g_bytes_unref);
    signer_clear(&minter->issuer);
    g_hash_table_remove_all(minter->leaves);
}

void minter_set_issuer(Minter *minter, Slice issuer)
{
    g_autoptr(GBytes) encoded = wiped_bytes_new(issuer.data, issuer.size);
    hold_lock(&minter->lock);
    if (minter->encoded_issuer && g_bytes_equal(encoded, minter->encoded_issuer))
        return;
    forget_issuer(minter);
    minter->encoded_issuer = g_steal_pointer(&encoded);
}

void minter_free(Minter *minter)
{
    forget_issuer(minter);
    g_hash_table_unref(minter->leaves);
    g_clear_pointer(&minter->config, tls_config_free);
    g_clear_pointer(&minter->leaf_key, EVP_PKEY_free);
    pthread_mutex_destroy(&minter->lock);
    g_free(minter);
}

/* OpenSSL has checked that the list is not empty. */
static int pick_protocol(SSL *session, const uint8_t **name, uint8_t *name_size, const uint8_t *offers,
                         unsigned size, void *data)
{
    const uint8_t *picked = tls_find_protocol(offers, size, "h2");
    picked = picked ? picked : tls_find_protocol(offers, size, "http/1.1");
    if (!picked && !SSL_get_app_data(session))
        return SSL_TLSEXT_ERR_NOACK;
    picked = picked ? picked : offers;
    *name = picked + 1;
    *name_size = picked[0];
    return SSL_TLSEXT_ERR_OK;
}

static bool get_ready(Minter *minter, GError **error)
{
    if (!minter->config) {
        minter->config = tls_config_new_bare_server(error);
        if (!minter->config)
            return false;
        SSL_CTX_set_session_cache_mode(minter->config, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_options(minter->config, SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_num_tickets(minter->config, 0);
        SSL_CTX_set_alpn_select_cb(minter->config, pick_protocol, NULL);
    }
    if (!minter->leaf_key)
        minter->leaf_key = signer_new_key(error);
    return minter->leaf_key &&
           (minter->issuer.key || signer_decode(minter->encoded_issuer, &minter->issuer, error));
}

static gboolean is_unlucky(void *name, void *leaf, void *data)
{
    int *countdown = data;
    return (*countdown)-- == 0;
}

static X509 *leaf_for(Minter *minter, const char *host, GError **error)
{
    X509 *leaf = g_hash_table_lookup(minter->leaves, host);
    if (leaf)
        return leaf;
    leaf = signer_certify(&minter->issuer, CERTIFICATE_LEAF, minter->leaf_key, host, error);
    if (!leaf)
        return NULL;
    if (g_hash_table_size(minter->leaves) == MINTER_CACHE_MAX) {
        int countdown = (int)(g_str_hash(host) % MINTER_CACHE_MAX);
        g_hash_table_foreach_remove(minter->leaves, is_unlucky, &countdown);
    }
    g_hash_table_insert(minter->leaves, g_strdup(host), leaf);
    return leaf;
}

static bool has_leaf(Minter *minter, const char *host)
{
    hold_lock(&minter->lock);
    return g_hash_table_contains(minter->leaves, host);
}

TlsSession *minter_open_session(Minter *minter, const Ctx *ctx, const char *host, bool may_be_other,
                                GError **error)
{
    if (!has_leaf(minter, host) && !throttle_wait(&minter->mints, ctx, 1, error))
        return NULL;
    hold_lock(&minter->lock);
    X509 *leaf = get_ready(minter, error) ? leaf_for(minter, host, error) : NULL;
    g_autoptr(TlsSession) session = leaf ? tls_session_new_server(minter->config, error) : NULL;
    if (!session)
        return NULL;
    if (!SSL_use_certificate(session, leaf) || !SSL_use_PrivateKey(session, minter->leaf_key) ||
        !SSL_add1_chain_cert(session, minter->issuer.certificate) ||
        !SSL_set_app_data(session, GINT_TO_POINTER(may_be_other)))
        return fail_null(error, BERTH_ERROR_INTERNAL, "cannot set up TLS: %s", tls_take_reason());
    return g_steal_pointer(&session);
}
