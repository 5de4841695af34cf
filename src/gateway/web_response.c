/* Brings a response back to the guest, scrubbed if its host has a secret. */
#include "base/crypto.h"
#include "gateway/web_internal.h"
#include "http/websocket.h"

#include <string.h>

#define MESSAGE_PREFIX_BYTES 5
#define MESSAGE_COMPRESSED 1

/* Follows the messages of gRPC and its kin. Nothing may be held back at the end of one, since the next may
 * wait for the guest's reply. */
typedef struct {
    uint8_t prefix[MESSAGE_PREFIX_BYTES];
    size_t prefix_size, left;
} Messages;

typedef struct {
    Transfer *transfer;
    int64_t body_size; /* that the guest is told */
    int status;

    Lender *lender; /* NULL if nothing is scrubbed */
    bool has_messages;
    Messages messages;
    size_t owed;

    bool is_cut;
    RangeCut cut; /* counts down */

    uint8_t *buffer;
    size_t size, most; /* in it now, and ever */
    bool ended;
    GError *failure; /* that follows what is in it */
} Download;

static void download_clear(Download *download)
{
    if (download->lender && download->buffer)
        explicit_bzero(download->buffer, download->most);
    g_free(download->buffer);
    g_clear_pointer(&download->lender, lender_unref);
    g_clear_error(&download->failure);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Download, download_clear)

/* A long response must also hide the values that came after it began. */
static const Scrubber *newest_scrubber(Download *download)
{
    g_autoptr(Lender) newest = web_lender(download->transfer->visit->web);
    if (newest != download->lender && lender_scrubber(newest)) {
        lender_unref(download->lender);
        download->lender = g_steal_pointer(&newest);
    }
    return lender_scrubber(download->lender);
}

static void download_init(Download *download, Transfer *transfer)
{
    *download = (Download){ transfer, transfer->call->response.body_size, transfer->call->response.status };
    download->lender = transfer->loan.guarded ? lender_ref(transfer->lender) : NULL;
}

/* Alt-Svc would send the guest to QUIC, or to another port, where it is refused. */
static bool copy_inward(Download *download, const HttpHeaders *from, HttpHeaders *to, GError **error)
{
    const Scrubber *scrubber = download->lender ? newest_scrubber(download) : NULL;
    for (size_t i = 0; i < from->count; i++) {
        const char *name = from->fields[i].name;
        if (http_is_hop_field(from, name) || g_ascii_strcasecmp(name, "Alt-Svc") == 0 ||
            g_ascii_strcasecmp(name, WEB_MARK_HEADER) == 0 ||
            (download->lender && g_ascii_strncasecmp(name, "Set-Cookie", strlen("Set-Cookie")) == 0))
            continue;
        http_headers_add(to, name, from->fields[i].value);
        if (scrubber) {
            scrubber_mask_text(scrubber, to->fields[to->count - 1].name);
            scrubber_mask_text(scrubber, to->fields[to->count - 1].value);
        }
    }
    return transfer_pass(download->transfer, false, web_head_size(from), error);
}

bool transfer_inform(Transfer *transfer, GError **error)
{
    const HttpCall *call = transfer->call;
    g_auto(Download) download = { 0 };
    download_init(&download, transfer);
    g_auto(HttpHeaders) headers = { 0 };
    if (!copy_inward(&download, call->response.headers, &headers, error))
        return false;
    /* Servers keep their hints for HTTP/2, as many older clients take one for the response. */
    if (download.status == 100 || (call->is_http2 && !http_exchange_is_http2(transfer->exchange)))
        return true;
    return http_exchange_inform(transfer->exchange, &transfer->ctx, download.status, &headers, error);
}

static bool follow_messages(Messages *messages, const uint8_t *data, size_t size, GError **error)
{
    for (const uint8_t *end = data + size; data < end;) {
        size_t skipped = MIN(messages->left, (size_t)(end - data));
        messages->left -= skipped;
        data += skipped;
        if (data == end)
            break;
        uint8_t *prefix = messages->prefix;
        prefix[messages->prefix_size++] = *data++;
        if (prefix[0] & MESSAGE_COMPRESSED)
            return fail(error, BERTH_ERROR_UNSUPPORTED,
                        "the server compressed a message, which cannot be scanned for secrets");
        if (messages->prefix_size == MESSAGE_PREFIX_BYTES)
            *messages =
                (Messages){ .left = (size_t)prefix[1] << 24 | prefix[2] << 16 | prefix[3] << 8 | prefix[4] };
    }
    return true;
}

/* Adds all that has arrived to the buffer, first waiting for some if `waits`. */
static void fill(Download *download, bool waits)
{
    Transfer *transfer = download->transfer;
    HttpCall *call = transfer->call;
    size_t full = download->size + WEB_PIECE_BYTES;
    while (download->size < full && !download->ended && !download->failure) {
        Ctx ctx = waits ? transfer_patience(transfer) : ctx_with_timeout(&transfer->ctx, 0);
        uint8_t *room = download->buffer + download->size;
        ssize_t got = call->ops->read(call, &ctx, room, full - download->size, &download->failure);
        if (got < 0 && !waits && error_is(download->failure, BERTH_ERROR_TIMEOUT)) {
            g_clear_error(&download->failure);
            return;
        }
        if (got < 0 && waits && transfer_waits_on(transfer, &download->failure))
            continue;
        if (got < 0)
            return;
        download->most = MAX(download->most, download->size + (size_t)got);
        if (download->has_messages &&
            !follow_messages(&download->messages, room, (size_t)got, &download->failure))
            return;
        download->size += (size_t)got;
        download->ended = got == 0;
        waits = false;
    }
}

/* How many bytes of the buffer are done with. */
static size_t scrub(Download *download)
{
    const Scrubber *scrubber = download->lender ? newest_scrubber(download) : NULL;
    if (!scrubber)
        return download->size;
    bool between_messages =
        download->has_messages && !download->messages.left && !download->messages.prefix_size;
    return scrubber_mask(scrubber, download->buffer, download->size, download->ended || between_messages,
                         &download->owed);
}

static void cut_margins(RangeCut *cut, HttpPiece *piece)
{
    size_t skipped = MIN((uint64_t)cut->skip, piece->size);
    piece->data = (const uint8_t *)piece->data + skipped;
    piece->size = MIN(piece->size - skipped, (uint64_t)cut->size);
    cut->skip -= (int64_t)skipped;
    cut->size -= (int64_t)piece->size;
}

static bool send_piece(Download *download, const HttpPiece *piece, GError **error)
{
    Transfer *transfer = download->transfer;
    HttpExchange *exchange = transfer->exchange;
    bool begun = http_exchange_status(exchange);
    if (begun && piece->size == 0 && !piece->last)
        return true;
    if (begun ? http_exchange_send(exchange, &transfer->ctx, piece, error)
              : http_exchange_begin_with(exchange, &transfer->ctx, download->status, download->body_size,
                                         piece, error))
        return true;
    if (ctx_check(&transfer->ctx, NULL))
        transfer->guest_left = true;
    return false;
}

/* The head does not wait for the body, but takes along what has come of it. What is held back when the body
 * breaks off is never sent. */
static bool pump(Download *download, GError **error)
{
    Transfer *transfer = download->transfer;
    download->buffer = g_malloc(SCRUB_HELD_MAX_BYTES + WEB_PIECE_BYTES);
    for (bool waits = false; !download->ended; waits = true) {
        fill(download, waits);
        size_t ready = scrub(download);
        g_auto(HttpHeaders) trailers = { 0 };
        HttpPiece piece = { download->buffer, ready, download->ended, &trailers };
        if (download->is_cut)
            cut_margins(&download->cut, &piece);
        if (download->ended && download->cut.size > 0)
            return fail(error, BERTH_ERROR_PROTOCOL, "the body is shorter than its Content-Range");
        if (!transfer_pass(transfer, false, ready, error) ||
            (download->ended && !copy_inward(download, &transfer->call->trailers, &trailers, error)) ||
            !send_piece(download, &piece, error))
            return false;
        if (download->failure)
            return fail_with(error, download->failure);
        download->size -= ready;
        memmove(download->buffer, download->buffer + ready, download->size);
    }
    return true;
}

/* Only a server that speaks WebSocket gives the proof, so no other can be talked into a blind relay. */
static bool switch_to_websocket(Download *download, GError **error)
{
    Transfer *transfer = download->transfer;
    const HttpHeaders *headers = transfer->call->response.headers;
    const char *key = http_headers_get(&transfer->headers, "Sec-WebSocket-Key");
    g_autofree char *proof = key && transfer->wants_websocket ? websocket_handshake_proof(key) : NULL;
    if (!proof || !http_headers_lists(headers, "Upgrade", "websocket") ||
        g_strcmp0(http_headers_get(headers, "Sec-WebSocket-Accept"), proof) != 0)
        return fail(error, BERTH_ERROR_PROTOCOL, "the server's 101 is not a WebSocket handshake");
    g_clear_pointer(&download->lender, lender_unref);
    return http_exchange_upgrade(transfer->exchange, &transfer->ctx, "websocket", error) &&
           transfer_start_upload(transfer, error);
}

static bool is_encoded(const HttpHeaders *headers)
{
    for (size_t i = 0; i < headers->count; i++)
        if (g_ascii_strcasecmp(headers->fields[i].name, "Content-Encoding") == 0 &&
            *headers->fields[i].value && g_ascii_strcasecmp(headers->fields[i].value, "identity") != 0)
            return true;
    return false;
}

static bool plan_scrubbing(Download *download, HttpHeaders *outgoing, GError **error)
{
    const Transfer *transfer = download->transfer;
    const HttpHeaders *headers = transfer->call->response.headers;
    /* A client would ask for a password, which could never help. */
    if (download->status == 401 && transfer->loan.headers.count == 0)
        return fail(
            error, BERTH_ERROR_FORBIDDEN,
            "the server wants a credential, and this host's does not cover this method, path and port");
    bool has_body = download->body_size != 0 && http_status_has_body(download->status) &&
                    strcmp(transfer->line.method, "HEAD") != 0;
    if (has_body && is_encoded(headers))
        return fail(
            error, BERTH_ERROR_UNSUPPORTED,
            "the server compressed its response although it was asked not to, so it cannot be scanned "
            "for secrets");

    const char *type = http_headers_get(headers, "Content-Type");
    download->has_messages =
        type && !g_str_has_prefix(type, "application/grpc-web-text") &&
        (g_str_has_prefix(type, "application/grpc") || g_str_has_prefix(type, "application/connect+"));
    if (download->status != 206 || !transfer->has_range)
        return true;
    if (!byte_range_cut(&transfer->range, http_headers_get(headers, "Content-Range"), &download->cut, error))
        return false;
    http_headers_remove(outgoing, "Content-Range");
    http_headers_add(outgoing, "Content-Range", download->cut.content_range);
    download->is_cut = true;
    download->status = download->cut.size > 0 ? 206 : 416;
    download->body_size = download->cut.size;
    download->cut.size *= has_body;
    return true;
}

bool transfer_respond(Transfer *transfer, GError **error)
{
    g_auto(Download) download = { 0 };
    download_init(&download, transfer);
    HttpHeaders *outgoing = http_exchange_response_headers(transfer->exchange);
    return copy_inward(&download, transfer->call->response.headers, outgoing, error) &&
           (download.status != 101 || switch_to_websocket(&download, error)) &&
           (!download.lender || plan_scrubbing(&download, outgoing, error)) && pump(&download, error);
}
