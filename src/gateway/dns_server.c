/* Every name gets an address, and nothing is asked upstream. A refusal comes when the guest connects, where
 * it can be explained. */
#include "base/cleanup.h"
#include "base/thread.h"
#include "gateway/dns.h"
#include "gateway/internal.h"

#include <netinet/in.h>

/* Then the other sockets get a turn. */
#define DATAGRAMS_PER_TURN 32
#define QUERY_TIMEOUT_MS (10 * MS_PER_SECOND)
#define STREAM_QUERY_MAX_BYTES 4096

typedef struct {
    Gateway *gateway;
    int fd;
} Client;

/* The size of the answer, or 0 if there is none. */
static size_t answer(Gateway *gateway, const uint8_t *data, size_t size, uint8_t out[DNS_MESSAGE_MAX_BYTES])
{
    DnsQuery query;
    if (!dns_query_parse(data, size, &query))
        return 0;
    uint32_t address = 0;
    if (query.wants_address) {
        hold_lock(&gateway->lock);
        address = name_table_assign(gateway->names, &query.name,
                                    verdict_might_allow(gateway->policy, query.name.text));
    }
    return dns_answer_write(&query, address, out);
}

void dns_serve_datagrams(Gateway *gateway)
{
    int fd = gateway->sockets.dns_udp_fd;
    for (int i = 0; i < DATAGRAMS_PER_TURN; i++) {
        uint8_t query[DNS_MESSAGE_MAX_BYTES], reply[DNS_MESSAGE_MAX_BYTES];
        struct sockaddr_in peer;
        socklen_t peer_size = sizeof peer;
        ssize_t got = recvfrom(fd, query, sizeof query, 0, (struct sockaddr *)&peer, &peer_size);
        if (got < 0)
            return;
        size_t size = answer(gateway, query, (size_t)got, reply);
        if (size > 0)
            sendto(fd, reply, size, 0, (struct sockaddr *)&peer, peer_size);
    }
}

static bool serve_query(const Client *client)
{
    Ctx ctx = ctx_with_timeout(ctx_background(), QUERY_TIMEOUT_MS);
    uint8_t query[STREAM_QUERY_MAX_BYTES], reply[DNS_MESSAGE_MAX_BYTES];
    uint16_t length;
    if (!io_read_exact(&ctx, client->fd, &length, sizeof length, NULL) || ntohs(length) > sizeof query ||
        !io_read_exact(&ctx, client->fd, query, ntohs(length), NULL))
        return false;
    size_t size = answer(client->gateway, query, ntohs(length), reply);
    length = htons((uint16_t)size);
    struct iovec parts[] = { { &length, sizeof length }, { reply, size } };
    return size > 0 && io_writev_all(&ctx, client->fd, parts, G_N_ELEMENTS(parts), NULL);
}

static void client_free(Client *client)
{
    close(client->fd);
    client->gateway->dns_connections--;
    g_free(client);
}

static void client_main(void *client)
{
    while (serve_query(client))
        continue;
    client_free(client);
}

void dns_serve_connection(Gateway *gateway, int fd)
{
    Client *client = g_new(Client, 1);
    *client = (Client){ gateway, fd };
    if (gateway->dns_connections++ >= GATEWAY_DNS_CONNECTIONS_MAX ||
        !thread_start(NULL, "dns", client_main, client, NULL))
        client_free(client);
}
