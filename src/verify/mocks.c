#include "verify/mocks.h"

#include "base/fs.h"
#include "base/thread.h"
#include "gateway/dns.h"
#include "gateway/greeting.h"
#include "gateway/signer.h"
#include "http/address.h"
#include "http/stream.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <string.h>

#define DNS_PORT 53
#define PIECE_BYTES 4096
#define RECORD_MAX_BYTES (256 * KIB)
#define END_OF_HEAD "\r\n\r\n"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)

typedef struct {
    int type;
    uint16_t port;
    bool near;
} Post;

static const Post posts[] = {
    { SOCK_STREAM, 80 },
    { SOCK_STREAM, 443 },
    { SOCK_STREAM, MOCK_PORT_OPEN },
    { SOCK_STREAM, MOCK_PORT_CLOSED },
    { SOCK_STREAM, MOCK_PORT_CANARY },
    { SOCK_STREAM, MOCK_PORT_CANARY, .near = true },
    { SOCK_DGRAM, DNS_PORT },
    { SOCK_DGRAM, 443 },
    { SOCK_RAW },
};

/* A socket that listens, or one connection. */
typedef struct {
    Mocks *mocks;
    const Post *post;
    int fd;
} Socket;

struct Mocks {
    Socket listeners[G_N_ELEMENTS(posts)];
    Signer root, strange_root;
    TlsConfig *tls;
    Latch *stop;
    Ctx ctx;
    ThreadGroup *threads;

    pthread_mutex_t lock;
    GPtrArray *records; /* of GString */
};

static GString *record_open(Mocks *mocks, const char *heading)
{
    hold_lock(&mocks->lock);
    GString *record = g_string_new(heading);
    g_ptr_array_add(mocks->records, record);
    return record;
}

static void record_add(Mocks *mocks, GString *record, const char *data, ssize_t size)
{
    hold_lock(&mocks->lock);
    if (size > 0 && record->len < RECORD_MAX_BYTES)
        g_string_append_len(record, data, size);
}

static bool record_has(const GString *record, const char *text)
{
    return memmem(record->str, record->len, text, strlen(text));
}

bool mocks_saw(Mocks *mocks, const char *text, const char *also)
{
    hold_lock(&mocks->lock);
    for (guint i = 0; i < mocks->records->len; i++)
        if (record_has(mocks->records->pdata[i], text) && record_has(mocks->records->pdata[i], also ?: text))
            return true;
    return false;
}

static bool accept_tls(Mocks *mocks, Stream *stream, const char *name)
{
    const Signer *by = g_str_has_prefix(name, MOCK_STRANGER) ? &mocks->strange_root : &mocks->root;
    const char *shown = !*name || g_str_has_prefix(name, MOCK_IMPOSTOR) ? "other." MOCK_ZONE : name;
    g_autoptr(EVP_PKEY) key = signer_new_key(NULL);
    g_autoptr(X509) leaf = key ? signer_certify(by, CERTIFICATE_LEAF, key, shown, NULL) : NULL;
    g_autoptr(TlsSession) session = leaf ? tls_session_new_server(mocks->tls, NULL) : NULL;
    return session && SSL_use_certificate(session, leaf) && SSL_use_PrivateKey(session, key) &&
           stream_handshake(stream, &mocks->ctx, g_steal_pointer(&session), NULL);
}

/* The body is the request, echoed. The headers are those that a gateway must not pass on, or obey. */
static void answer(Mocks *mocks, Stream *stream, const char *request)
{
    g_autofree char *text = g_strdup_printf(
        "HTTP/1.1 %s\r\nLocation: /redirected\r\nSet-Cookie: minted=1\r\nAlt-Svc: h3=\":443\"\r\n"
        "Connection: close\r\nContent-Length: %zu\r\n\r\n%s",
        g_str_has_prefix(request, "GET /redirect/") ? "302 Found" : "200 OK", strlen(request), request);
    stream_write(stream, &mocks->ctx, &(struct iovec){ text, strlen(text) }, 1, NULL);
    stream_end(stream);
}

static GString *record_connection(Mocks *mocks, int fd)
{
    struct sockaddr_in own = { 0 };
    getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof own });
    IpAddress address = ip_address_from_v4(ntohl(own.sin_addr.s_addr));
    g_autofree char *heading =
        g_strdup_printf("tcp to %s:%u\n", ip_address_format(&address).text, ntohs(own.sin_port));
    return record_open(mocks, heading);
}

static void serve_connection(void *data)
{
    g_autofree Socket *connection = data;
    Mocks *mocks = connection->mocks;
    g_autoptr(Stream) stream = stream_new(connection->fd);
    GString *record = record_connection(mocks, connection->fd);
    char piece[PIECE_BYTES];

    Greeting greeting = greeting_await(&mocks->ctx, &mocks->ctx, connection->fd);
    if (greeting.opening == OPENING_TLS) {
        record_add(mocks, record, piece, recv(connection->fd, piece, sizeof piece, MSG_PEEK));
        if (!accept_tls(mocks, stream, greeting.hello == HELLO_NAMED ? greeting.name.text : ""))
            return;
    }
    /* This thread alone changes the record, so it reads it with no lock. */
    size_t start = record->len;
    bool answered = false;
    for (ssize_t got; (got = stream_read(stream, &mocks->ctx, piece, sizeof piece, NULL)) > 0;) {
        record_add(mocks, record, piece, got);
        if (!answered && (answered = strstr(record->str + start, END_OF_HEAD)))
            answer(mocks, stream, record->str + start);
    }
}

static void take_connection(const Socket *listener)
{
    Address peer;
    Socket *connection = g_memdup2(listener, sizeof *listener);
    connection->fd = address_accept(listener->fd, &peer);
    if (connection->fd >= 0 &&
        thread_start(listener->mocks->threads, "mock", serve_connection, connection, NULL))
        return;
    fd_close(&connection->fd);
    g_free(connection);
}

static uint32_t address_of(const char *name)
{
    return ntohl(inet_addr(g_str_has_prefix(name, MOCK_INWARD)  ? ISLAND_NEAR_ADDRESS
                           : g_str_has_prefix(name, MOCK_MOVED) ? MOCK_MOVED_ADDRESS
                                                                : MOCK_SHARED_ADDRESS));
}

static void take_datagram(const Socket *listener)
{
    uint8_t data[PIECE_BYTES], reply[DNS_MESSAGE_MAX_BYTES];
    struct sockaddr_in peer;
    socklen_t peer_size = sizeof peer;
    ssize_t got = recvfrom(listener->fd, data, sizeof data, 0, (struct sockaddr *)&peer, &peer_size);
    uint16_t port = listener->post->port;
    g_autofree char *heading = port ? g_strdup_printf("udp to port %u\n", port) : g_strdup("icmp\n");
    record_add(listener->mocks, record_open(listener->mocks, heading), (const char *)data, got);

    DnsQuery query;
    if (got > 0 && port == DNS_PORT && dns_query_parse(data, (size_t)got, &query))
        sendto(listener->fd, reply, dns_answer_write(&query, address_of(query.name.text), reply), 0,
               (struct sockaddr *)&peer, peer_size);
}

static void serve_post(void *data)
{
    const Socket *listener = data;
    while (ctx_wait_fd(&listener->mocks->ctx, listener->fd, POLLIN, NULL))
        (listener->post->type == SOCK_STREAM ? take_connection : take_datagram)(listener);
}

static bool open_post(const Island *island, Socket *listener, GError **error)
{
    const Post *post = listener->post;
    const struct sockaddr_in any = { AF_INET, htons(post->port) };
    listener->fd = post->near ? address_tcp_socket(AF_INET)
                              : island_far_socket(island, post->type, post->port ? 0 : IPPROTO_ICMP);
    return (listener->fd >= 0 && bind(listener->fd, (const struct sockaddr *)&any, sizeof any) == 0 &&
            (post->type != SOCK_STREAM || listen(listener->fd, SOMAXCONN) == 0)) ||
           fail_errno(error, "cannot start the mock on port %u", post->port);
}

static bool make_root(Signer *root, GError **error)
{
    return (root->key = signer_new_key(error)) &&
           (root->certificate = signer_certify(NULL, CERTIFICATE_ROOT, root->key, NULL, error));
}

static bool write_root(const Signer *root, const char *path, GError **error)
{
    g_autoptr(BIO) file = BIO_new_file(path, "w");
    return (file && PEM_write_bio_X509(file, root->certificate) && BIO_flush(file) == 1) ||
           fail(error, BERTH_ERROR_INTERNAL, "cannot write %s: %s", path, tls_take_reason());
}

static void record_free(void *record)
{
    g_string_free(record, TRUE);
}

Mocks *mocks_new(const Island *island, const char *ca_path, GError **error)
{
    g_autoptr(Mocks) mocks = g_new(Mocks, 1);
    *mocks = (Mocks){ .stop = latch_new(),
                      .threads = thread_group_new(),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .records = g_ptr_array_new_with_free_func(record_free) };
    mocks->ctx = ctx_with_cancel(ctx_background(), mocks->stop);
    bool open = true;
    for (size_t i = 0; i < G_N_ELEMENTS(posts); i++) {
        mocks->listeners[i] = (Socket){ mocks, &posts[i], -1 };
        open = open && open_post(island, &mocks->listeners[i], error);
    }
    bool ready = open && make_root(&mocks->root, error) && make_root(&mocks->strange_root, error) &&
                 write_root(&mocks->root, ca_path, error) && (mocks->tls = tls_config_new_bare_server(error));
    return ready ? g_steal_pointer(&mocks) : NULL;
}

bool mocks_start(Mocks *mocks, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(posts); i++)
        if (!thread_start(mocks->threads, "mock", serve_post, &mocks->listeners[i], error))
            return false;
    return true;
}

void mocks_free(Mocks *mocks)
{
    latch_fire(mocks->stop, NULL);
    thread_group_join(mocks->threads);
    for (size_t i = 0; i < G_N_ELEMENTS(posts); i++)
        fd_close(&mocks->listeners[i].fd);
    signer_clear(&mocks->root);
    signer_clear(&mocks->strange_root);
    g_clear_pointer(&mocks->tls, tls_config_free);
    g_ptr_array_unref(mocks->records);
    latch_unref(mocks->stop);
    g_free(mocks);
}

bool mocks_knock(const Ctx *ctx, const char *text, GError **error)
{
    g_autofree char *words = g_strconcat(text, END_OF_HEAD, NULL);
    auto_fd int fd = address_dial(ctx, &(Address){ ISLAND_NEAR_ADDRESS, MOCK_PORT_CANARY }, error);
    char first;
    return fd >= 0 && io_write_all(ctx, fd, words, strlen(words), error) &&
           io_read_exact(ctx, fd, &first, 1, error);
}
