#include "gateway/dialer.h"

#include "base/cleanup.h"
#include "gateway/proxy.h"
#include "gateway/reach.h"
#include "gateway/resolver.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>

#define DIAL_TIMEOUT_MS (30 * MS_PER_SECOND)
/* An address that has not answered by then gets the next for company. */
#define STAGGER_MS 250
/* Behind a proxy, the host's own resolver may never answer for the outside. */
#define PROXIED_LOOKUP_MS (2 * MS_PER_SECOND)

struct Dialer {
    Reach reach;
    Proxy proxy;
    Resolver *resolver;
};

static void dialer_clear(void *data)
{
    Dialer *dialer = data;
    reach_clear(&dialer->reach);
    proxy_clear(&dialer->proxy);
    g_clear_pointer(&dialer->resolver, resolver_free);
}

Dialer *dialer_new(const DialerSettings *settings, GError **error)
{
    g_autoptr(Dialer) dialer = g_atomic_rc_box_new0(Dialer);
    if (!reach_init(&dialer->reach, settings, error) || !proxy_init(&dialer->proxy, settings->proxy, error) ||
        !(dialer->resolver = resolver_new(settings, error)))
        return NULL;
    return g_steal_pointer(&dialer);
}

Dialer *dialer_ref(Dialer *dialer)
{
    return g_atomic_rc_box_acquire(dialer);
}

void dialer_unref(Dialer *dialer)
{
    g_atomic_rc_box_release_full(dialer, dialer_clear);
}

/* Asks the kernel where it would send a packet, which covers addresses that came a moment ago and whole
 * ranges that are routed to this host. */
static bool is_own_address(const IpAddress *address, bool *is_own, GError **error)
{
    bool v4 = ip_address_to_v4(address, NULL);
    size_t size = v4 ? sizeof(struct in_addr) : sizeof address->bytes;
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t destination[sizeof address->bytes];
    } request = {
        .header = { (uint32_t)(sizeof request - sizeof address->bytes + size), RTM_GETROUTE, NLM_F_REQUEST },
        .route = { .rtm_family = v4 ? AF_INET : AF_INET6, .rtm_dst_len = (uint8_t)(8 * size) },
        .attribute = { (uint16_t)RTA_LENGTH(size), RTA_DST },
    };
    memcpy(request.destination, address->bytes + sizeof address->bytes - size, size);
    struct {
        struct nlmsghdr header;
        union {
            struct rtmsg route;
            int error;
        };
    } reply = { 0 };
    auto_fd int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || send(fd, &request, request.header.nlmsg_len, 0) < 0 ||
        recv(fd, &reply, sizeof reply, 0) < 0)
        return fail(error, BERTH_ERROR_UNAVAILABLE, "cannot ask the kernel for a route: %s",
                    g_strerror(errno));
    bool routed = reply.header.nlmsg_type == RTM_NEWROUTE;
    *is_own = routed && reply.route.rtm_type != RTN_UNICAST;
    return routed || (reply.error != -ENOBUFS && reply.error != -ENOMEM) ||
           fail(error, BERTH_ERROR_UNAVAILABLE, "the kernel has no memory to look up a route");
}

static bool check_address(const Dialer *dialer, const DialTarget *target, const IpAddress *address,
                          bool *is_own, GError **error)
{
    return (!address || is_own_address(address, is_own, error)) &&
           reach_check(&dialer->reach, target, address, *is_own, error) &&
           (!address || !target->check || target->check(target->data, address, error));
}

bool dialer_check(const Dialer *dialer, const DialTarget *target, const IpAddress *address, GError **error)
{
    return check_address(dialer, target, address, &(bool){ false }, error);
}

/* A socket that has begun to connect, or -1 with errno. */
static int begin_connect(const IpAddress *address, uint16_t port)
{
    uint32_t v4_address;
    bool is_v4 = ip_address_to_v4(address, &v4_address);
    struct sockaddr_in v4 = { AF_INET, htons(port), { htonl(v4_address) } };
    struct sockaddr_in6 v6 = { AF_INET6, htons(port) };
    memcpy(&v6.sin6_addr, address->bytes, sizeof address->bytes);
    auto_fd int fd = address_tcp_socket(is_v4 ? AF_INET : AF_INET6);
    if (fd < 0 || (connect(fd, is_v4 ? (struct sockaddr *)&v4 : (struct sockaddr *)&v6,
                           is_v4 ? sizeof v4 : sizeof v6) < 0 &&
                   errno != EINPROGRESS))
        return -1;
    return g_steal_fd(&fd);
}

/* Connections to the addresses of one host, of which the first to be made wins. */
typedef struct {
    struct pollfd attempts[RESOLVER_ADDRESSES_MAX];
    size_t count, pending;
    int failure;     /* the errno of the last attempt that failed */
    GError *refusal; /* why the first address that was not tried was not */
} Race;

static void race_clear(Race *race)
{
    for (size_t i = 0; i < race->count; i++)
        fd_close(&race->attempts[i].fd);
    g_clear_error(&race->refusal);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Race, race_clear)

static void race_add(Race *race, const Dialer *checker, const DialTarget *target, const IpAddress *address)
{
    struct pollfd *attempt = &race->attempts[race->count++];
    *attempt = (struct pollfd){ .fd = -1, .events = POLLOUT };
    if (checker && !dialer_check(checker, target, address, race->refusal ? NULL : &race->refusal))
        return;
    attempt->fd = begin_connect(address, target->port);
    if (attempt->fd >= 0)
        race->pending++;
    else if (race->failure == 0)
        race->failure = errno;
}

/* After a poll: the index of an attempt that has succeeded, or -1. */
static int race_find_winner(Race *race)
{
    for (size_t i = 0; i < race->count; i++) {
        struct pollfd *attempt = &race->attempts[i];
        if (attempt->fd < 0 || !attempt->revents)
            continue;
        if (!(attempt->revents & POLLERR))
            return (int)i;
        getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &race->failure, &(socklen_t){ sizeof race->failure });
        fd_close(&attempt->fd);
        race->pending--;
    }
    return -1;
}

/* Dials the very addresses that `checker`, unless it is NULL, passes. Resolving the name again would let its
 * DNS server swap in a private one. */
static int connect_any(const Dialer *checker, const Ctx *ctx, const DialTarget *target,
                       const Resolved *resolved, IpAddress *reached, GError **error)
{
    g_auto(Race) race = { 0 };
    while (race.count < resolved->count || race.pending > 0) {
        size_t pending_before = race.pending;
        while (race.count < resolved->count && race.pending == pending_before)
            race_add(&race, checker, target, &resolved->addresses[race.count]);
        if (race.pending == 0)
            break;
        Ctx round = race.count < resolved->count ? ctx_with_timeout(ctx, STAGGER_MS) : *ctx;
        g_autoptr(GError) ended = NULL;
        int winner = ctx_poll(&round, race.attempts, race.count, &ended) ? race_find_winner(&race) : -1;
        if (winner >= 0) {
            *reached = resolved->addresses[winner];
            return g_steal_fd(&race.attempts[winner].fd);
        }
        if (ended && (!error_is(ended, BERTH_ERROR_TIMEOUT) || !ctx_check(ctx, NULL))) {
            race.failure = error_is(ended, BERTH_ERROR_TIMEOUT) ? ETIMEDOUT : ECANCELED;
            break;
        }
    }
    /* On a host without IPv6, that a name's IPv6 address has no route is not the news. */
    if (race.refusal && (race.failure == 0 || race.failure == ENETUNREACH))
        fail_with(error, race.refusal);
    else
        fail(error, BERTH_ERROR_UNAVAILABLE, "cannot connect to %s port %u: %s", target->host, target->port,
             g_strerror(race.failure));
    return -1;
}

static bool find_addresses(Dialer *dialer, const Ctx *ctx, const char *host, Resolved *resolved,
                           GError **error)
{
    resolved->count = 1;
    return ip_address_parse(host, strlen(host), resolved->addresses, NULL) ||
           resolver_lookup(dialer->resolver, ctx, host, resolved, error);
}

static int connect_directly(Dialer *dialer, bool checked, const Ctx *ctx, const DialTarget *target,
                            IpAddress *reached, GError **error)
{
    Resolved resolved;
    if (!find_addresses(dialer, ctx, target->host, &resolved, error))
        return -1;
    int fd = connect_any(checked ? dialer : NULL, ctx, target, &resolved, reached, error);
    if (fd < 0)
        resolver_forget(dialer->resolver, target->host);
    return fd;
}

/* The proxy is the operator's choice, so its own address is not judged. */
static int open_tunnel(Dialer *dialer, const Ctx *ctx, const DialTarget *target, GError **error)
{
    const Address *proxy = &dialer->proxy.address;
    IpAddress reached;
    auto_fd int fd =
        connect_directly(dialer, false, ctx, &(DialTarget){ proxy->host, proxy->port }, &reached, NULL);
    if (fd < 0) {
        fail(error, BERTH_ERROR_UNAVAILABLE, "cannot reach the upstream proxy");
        return -1;
    }
    Address address = { .port = target->port };
    g_strlcpy(address.host, target->host, sizeof address.host);
    return proxy_open_tunnel(&dialer->proxy, ctx, fd, &address, error) ? g_steal_fd(&fd) : -1;
}

/* The proxy resolves the name for itself, and may pick any address. So all that this host can find for it
 * must pass. What is internal, and passes, is no business of the proxy's. */
static int connect_with_proxy(Dialer *dialer, const Ctx *ctx, const DialTarget *target, IpAddress *reached,
                              GError **error)
{
    Resolved resolved;
    Ctx brief = ctx_with_timeout(ctx, PROXIED_LOOKUP_MS);
    if (!find_addresses(dialer, &brief, target->host, &resolved, NULL) && ctx_check(ctx, NULL))
        resolver_give_up(dialer->resolver, target->host);

    bool all_internal = resolved.count > 0;
    for (size_t i = 0; i < resolved.count; i++) {
        bool is_own = false;
        if (!check_address(dialer, target, &resolved.addresses[i], &is_own, error))
            return -1;
        all_internal &= is_own || !ip_address_is_public(&resolved.addresses[i]);
    }
    if (all_internal)
        return connect_any(dialer, ctx, target, &resolved, reached, error);
    *reached = resolved.count > 0 ? resolved.addresses[0] : (IpAddress){ 0 };
    return open_tunnel(dialer, ctx, target, error);
}

int dialer_connect(Dialer *dialer, const Ctx *ctx, const DialTarget *target, IpAddress *reached,
                   GError **error)
{
    IpAddress unwanted;
    HostName name;
    DialTarget parsed = *target;
    if (!ip_address_parse(target->host, strlen(target->host), &unwanted, NULL)) {
        if (!host_name_parse(target->host, strlen(target->host), &name, error))
            return -1;
        parsed.host = name.text;
    }
    if (!dialer_check(dialer, &parsed, NULL, error))
        return -1;
    Ctx limited = ctx_with_timeout(ctx, DIAL_TIMEOUT_MS);
    return dialer->proxy.address.port
               ? connect_with_proxy(dialer, &limited, &parsed, reached ?: &unwanted, error)
               : connect_directly(dialer, true, &limited, &parsed, reached ?: &unwanted, error);
}
