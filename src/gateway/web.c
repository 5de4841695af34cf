#include "base/cleanup.h"
#include "gateway/minter.h"
#include "gateway/tickets.h"
#include "gateway/trust.h"
#include "gateway/web_internal.h"
#include "http/http1_server.h"

#include <string.h>

/* Generous, since an emulated guest that is busy can be very slow. */
#define GUEST_TIMEOUT_MS MS_PER_MINUTE
/* A client may load its TLS code and its roots midway. Waiting costs no more than an idle connection does. */
#define HANDSHAKE_TIMEOUT_MS (5 * MS_PER_MINUTE)
#define HTTP2_REQUESTS_MAX 512
#define HTTP2_WINDOWS_MAX_BYTES (64 * MIB)

struct Web {
    int trust_fd;
    Minter *minter;
    Http2Budget budget;

    pthread_mutex_t lock;
    Lender *lender;
    GQueue transfers;           /* that were lent a secret */
    TlsConfig *upstream_config; /* these two are set once, for the first connection that needs them */
    Tickets *tickets;
};

Web *web_new(int trust_fd)
{
    Web *web = g_new(Web, 1);
    g_autoptr(Policy) closed = policy_new();
    *web = (Web){
        .trust_fd = trust_fd,
        .minter = minter_new(),
        .budget = { HTTP2_REQUESTS_MAX, HTTP2_WINDOWS_MAX_BYTES },
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .lender = lender_new(closed, (StringList){ 0 }, NULL),
    };
    minter_set_issuer(web->minter, (Slice){ 0 });
    return web;
}

static bool still_lends(const Lender *lender, const Transfer *transfer)
{
    g_auto(Loan) loan = { 0 };
    if (!lender_judge(lender, &transfer->line, &loan, NULL) || !loan.secret_names)
        return false;
    const GPtrArray *lent = transfer->loan.secret_names;
    for (size_t i = 0; i < lent->len; i++)
        if (!g_ptr_array_find_with_equal_func(loan.secret_names, lent->pdata[i], g_str_equal, NULL))
            return false;
    return true;
}

bool web_configure(Web *web, Policy *policy, const GatewayConfig *config, GError **error)
{
    minter_set_issuer(web->minter, config->issuer);
    hold_lock(&web->lock);
    g_autoptr(Lender) previous = web->lender;
    web->lender = lender_new(policy, config->secrets, previous);
    for (GList *link = web->transfers.head; link; link = link->next) {
        Transfer *transfer = link->data;
        if (still_lends(web->lender, transfer))
            continue;
        g_autoptr(GError) cause = NULL;
        fail(&cause, BERTH_ERROR_FORBIDDEN, "its credential was withdrawn");
        latch_fire(transfer->stop, cause);
    }
    return true;
}

Lender *web_lender(Web *web)
{
    hold_lock(&web->lock);
    return lender_ref(web->lender);
}

static bool prepare_upstream(Web *web, GError **error)
{
    hold_lock(&web->lock);
    if (web->upstream_config)
        return true;
    web->upstream_config = trust_config_new(web->trust_fd, error);
    web->tickets = web->upstream_config ? tickets_new(web->upstream_config) : NULL;
    return web->upstream_config;
}

TlsSession *web_upstream_session(Web *web, const WebConnection *connection, const char *protocols,
                                 GError **error)
{
    TlsSession *session =
        prepare_upstream(web, error)
            ? tls_session_new_client(web->upstream_config, connection->host, protocols, error)
            : NULL;
    if (session)
        tickets_offer(web->tickets, session, connection->host, connection->port);
    return session;
}

Http2Budget *web_budget(Web *web)
{
    return &web->budget;
}

bool web_watch(Web *web, Transfer *transfer, GError **error)
{
    hold_lock(&web->lock);
    transfer->lender = lender_ref(web->lender);
    if (!lender_judge(web->lender, &transfer->line, &transfer->loan, error))
        return false;
    if (transfer->loan.secret_names && transfer->loan.secret_names->len > 0) {
        transfer->link.data = transfer;
        g_queue_push_tail_link(&web->transfers, &transfer->link);
    }
    return true;
}

void web_unwatch(Web *web, Transfer *transfer)
{
    hold_lock(&web->lock);
    if (transfer->link.data)
        g_queue_unlink(&web->transfers, &transfer->link);
}

Decision visit_decision(const Visit *visit, DecisionAction action, const char *reason)
{
    const WebConnection *connection = visit->connection;
    return (Decision){ .action = action,
                       .host = connection->host,
                       .port = connection->port,
                       .method = "",
                       .path = "",
                       .rule = connection->rule,
                       .reason = reason };
}

static bool shake_hands(const Visit *visit)
{
    const WebConnection *connection = visit->connection;
    Ctx patience = ctx_with_timeout(connection->ctx, HANDSHAKE_TIMEOUT_MS);
    g_autoptr(GError) error = NULL;
    TlsSession *session = minter_open_session(visit->web->minter, &patience, connection->host,
                                              connection->may_be_other && !connection->refusal, &error);
    if (session && stream_handshake(connection->guest, &patience, session, &error))
        return true;
    if (connection->refusal || !ctx_check(connection->ctx, NULL))
        return false;

    g_autofree char *reason = g_strdup_printf(
        "no TLS handshake with the program in the sandbox (%s); if it pins certificates or has "
        "roots of its own, exempt the host from interception",
        error->message);
    Decision decision = visit_decision(visit, DECISION_ERROR, session ? reason : error->message);
    connection->record(connection->flow, &decision);
    return false;
}

static bool opens_with_preface(const WebConnection *connection)
{
    Ctx patience = ctx_with_timeout(connection->ctx, GUEST_TIMEOUT_MS);
    const char *data;
    ssize_t size = stream_peek(connection->guest, &patience, &data, NULL);
    for (; size > 0; size = stream_peek_more(connection->guest, &patience, &data, NULL)) {
        if (memcmp(data, HTTP2_PREFACE, MIN((size_t)size, strlen(HTTP2_PREFACE))) != 0)
            return false;
        if ((size_t)size >= strlen(HTTP2_PREFACE))
            return true;
    }
    return false;
}

static void serve_http1(const HttpConnection *http)
{
    while (http1_serve(http)) {
        Ctx idle = ctx_with_timeout(http->ctx, HTTP_IDLE_TIMEOUT_MS);
        if (!stream_await(http->stream, &idle)) {
            if (ctx_check(http->ctx, NULL))
                stream_end(http->stream);
            return;
        }
    }
}

void web_serve(Web *web, const WebConnection *connection)
{
    g_autoptr(Origin) origin = origin_new(web, connection);
    Visit visit = { web, connection, origin };
    if (connection->tls && !shake_hands(&visit))
        return;
    g_autofree char *protocol = stream_protocol(connection->guest);
    bool is_http2 = strcmp(protocol, "h2") == 0;
    if (connection->tls && !is_http2 && strcmp(protocol, "http/1.1") != 0 && !tunnel_unless_http(&visit))
        return;

    const HttpServerSpec spec = { .client_timeout_ms = GUEST_TIMEOUT_MS,
                                  .is_proxy = true,
                                  .handle = web_handle,
                                  .word_refusal = web_word_refusal,
                                  .data = &visit };
    const HttpConnection http = { &spec, connection->ctx, connection->guest, { "guest" } };
    if (is_http2 || opens_with_preface(connection)) {
        origin_assume_http2(origin);
        http2_serve(&http, &web->budget);
    } else {
        serve_http1(&http);
    }
}
