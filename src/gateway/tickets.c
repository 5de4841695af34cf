#include "gateway/tickets.h"

#include "base/cleanup.h"
#include "base/clock.h"

#include <openssl/ssl.h>

#define ORIGINS_MAX 64
/* Counted from the full handshake, however many tickets follow from it. */
#define LIFETIME_US (10 * MS_PER_MINUTE * US_PER_MS)

/* Counted, since a connection outlives its entry in the table. */
typedef struct {
    int64_t since_us;
    SSL_SESSION *newest; /* under the lock */
} Lineage;

struct Tickets {
    int lineage_index;
    pthread_mutex_t lock;
    GHashTable *lineages; /* by "host port" */
};

static void lineage_clear(void *data)
{
    SSL_SESSION_free(((Lineage *)data)->newest);
}

static void lineage_unref(void *lineage)
{
    if (lineage)
        g_atomic_rc_box_release_full(lineage, lineage_clear);
}

static void on_session_freed(void *session, void *lineage, CRYPTO_EX_DATA *all, int index, long unused,
                             void *data)
{
    lineage_unref(lineage);
}

/* A copy, since OpenSSL spoils the original if its connection ends badly. */
static int keep(SSL *session, SSL_SESSION *ticket)
{
    Tickets *tickets = SSL_CTX_get_app_data(SSL_get_SSL_CTX(session));
    Lineage *lineage = SSL_get_ex_data(session, tickets->lineage_index);
    if (!lineage || SSL_get_verify_result(session) != X509_V_OK)
        return 0;
    hold_lock(&tickets->lock);
    SSL_SESSION_free(lineage->newest);
    lineage->newest = SSL_SESSION_dup(ticket);
    return 0;
}

Tickets *tickets_new(TlsConfig *config)
{
    Tickets *tickets = g_new(Tickets, 1);
    *tickets =
        (Tickets){ SSL_get_ex_new_index(0, NULL, NULL, NULL, on_session_freed), PTHREAD_MUTEX_INITIALIZER,
                   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, lineage_unref) };
    SSL_CTX_set_app_data(config, tickets);
    SSL_CTX_set_session_cache_mode(config, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
    SSL_CTX_sess_set_new_cb(config, keep);
    return tickets;
}

void tickets_offer(Tickets *tickets, TlsSession *session, const char *host, uint16_t port)
{
    g_autofree char *key = g_strdup_printf("%s %u", host, port);
    hold_lock(&tickets->lock);
    Lineage *lineage = g_hash_table_lookup(tickets->lineages, key);
    if (!lineage || clock_monotonic_us() - lineage->since_us > LIFETIME_US) {
        if (g_hash_table_size(tickets->lineages) == ORIGINS_MAX)
            g_hash_table_remove_all(tickets->lineages);
        lineage = g_atomic_rc_box_new0(Lineage);
        lineage->since_us = clock_monotonic_us();
        g_hash_table_insert(tickets->lineages, g_steal_pointer(&key), lineage);
    }
    if (SSL_set_ex_data(session, tickets->lineage_index, lineage))
        (void)g_atomic_rc_box_acquire(lineage);
    SSL_SESSION *copy = lineage->newest ? SSL_SESSION_dup(lineage->newest) : NULL;
    SSL_set_session(session, copy);
    SSL_SESSION_free(copy);
}
