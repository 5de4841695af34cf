/* A socket belongs to the network namespace of the thread that made it. The keeper stays in the host's, and
 * could not return there once it had left, so one thread lives in the sandbox's namespace and makes sockets
 * for the others. */
#include "keeper/network.h"

#include "base/cleanup.h"
#include "base/thread.h"
#include "wire/guest.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/ether.h>
#include <netinet/tcp.h>
#include <nftables/libnftables.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/ioctl.h>

#define NET_TAP "guest"
#define CONTROL_TAP "control"
/* Bounds the host memory that a guest can fill by writing to a reader that has stalled. */
#define CONTROL_BUFFER_BYTES (256 * 1024)

/* With no uplink nothing could leave in any case. The rules make that a prompt refusal instead of a timeout,
 * and keep the guest's own NIC away from the control link. */
static const char rules[] =
    "table inet berth {\n"
    "  chain prerouting {\n"
    "    type filter hook prerouting priority raw; policy drop;\n"
    "    iifname \"" CONTROL_TAP "\" tcp sport " G_STRINGIFY(
        GUEST_CONTROL_PORT) " accept\n"
                            "    iifname \"" NET_TAP "\" meta l4proto 6 reject with tcp reset\n"
                            "    iifname \"" NET_TAP "\" meta nfproto ipv4 reject\n"
                            "  }\n"
                            "  chain forward {\n"
                            "    type filter hook forward priority filter; policy drop;\n"
                            "  }\n"
                            "}\n";

struct Network {
    pthread_mutex_t turn; /* one question at a time */
    sem_t asked, answered;
    int answer; /* a socket, or minus errno */
};

typedef struct {
    Network *network;
    uint32_t generation;
    int net_tap_fd, control_tap_fd;
    GError *error;
} Setup;

typedef struct {
    const char *name, *mac;
    in_addr_t address;
    unsigned prefix;
    short flags;
} Tap;

/* These only spare the guest some noise and delay, and a container's /proc/sys can be read-only. */
static void tune(const char *path, const char *value)
{
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd >= 0 && write(fd, value, strlen(value)) < 0)
        return;
}

static bool set_address(int fd, struct ifreq *request, unsigned long call, in_addr_t address)
{
    struct sockaddr_in value = { .sin_family = AF_INET, .sin_addr.s_addr = address };
    memcpy(&request->ifr_addr, &value, sizeof value);
    return ioctl(fd, call, request) == 0;
}

static bool tap_configure(const Tap *tap, struct ifreq *request)
{
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    request->ifr_hwaddr.sa_family = ARPHRD_ETHER;
    ether_aton_r(tap->mac, (struct ether_addr *)request->ifr_hwaddr.sa_data);
    if (fd < 0 || ioctl(fd, SIOCSIFHWADDR, request) < 0 ||
        !set_address(fd, request, SIOCSIFADDR, tap->address) ||
        !set_address(fd, request, SIOCSIFNETMASK, htonl(~0U << (32 - tap->prefix))))
        return false;
    request->ifr_flags = (short)(IFF_UP | tap->flags);
    return ioctl(fd, SIOCSIFFLAGS, request) == 0;
}

static int tap_open(const Tap *tap, GError **error)
{
    auto_fd int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) {
        fail(error, BERTH_ERROR_PRECONDITION, "cannot open /dev/net/tun: %s; `berth doctor` names the fix",
             g_strerror(errno));
        return -1;
    }
    struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
    g_strlcpy(request.ifr_name, tap->name, sizeof request.ifr_name);
    if (ioctl(fd, TUNSETIFF, &request) < 0 || !tap_configure(tap, &request)) {
        fail_errno(error, "cannot set up the tap \"%s\"", tap->name);
        return -1;
    }
    return g_steal_fd(&fd);
}

static bool load_rules(GError **error)
{
    struct nft_ctx *nft = nft_ctx_new(NFT_CTX_DEFAULT);
    nft_ctx_buffer_error(nft);
    bool loaded = nft_run_cmd_from_buffer(nft, rules) == 0;
    if (!loaded) {
        const char *complaint = nft_ctx_get_error_buffer(nft);
        fail(error, BERTH_ERROR_PRECONDITION, "cannot load the sandbox's nftables rules: %.*s",
             (int)strcspn(complaint, "\n"), complaint);
    }
    nft_ctx_free(nft);
    return loaded;
}

static bool set_up(Setup *setup, GError **error)
{
    if (unshare(CLONE_NEWNET) < 0)
        return fail(error, BERTH_ERROR_PRECONDITION,
                    "cannot create a network namespace: %s; `berth doctor` names the fix", g_strerror(errno));
    tune("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    tune("/proc/sys/net/ipv4/icmp_ratemask", "0");

    uint32_t spare_addresses = (1U << (32 - GUEST_CONTROL_PREFIX)) - 3;
    uint32_t control_address =
        ntohl(inet_addr(GUEST_CONTROL_ADDRESS)) + 1 + setup->generation % spare_addresses;
    const Tap net = { NET_TAP, GUEST_GATEWAY_MAC, inet_addr(GUEST_GATEWAY_ADDRESS), GUEST_NET_PREFIX };
    const Tap control = { CONTROL_TAP, GUEST_CONTROL_MAC, htonl(control_address), GUEST_CONTROL_PREFIX,
                          IFF_NOARP };
    return (setup->net_tap_fd = tap_open(&net, error)) >= 0 &&
           (setup->control_tap_fd = tap_open(&control, error)) >= 0 && load_rules(error);
}

static void wait_for(sem_t *semaphore)
{
    TEMP_FAILURE_RETRY(sem_wait(semaphore));
}

static void inside_main(void *data)
{
    Setup *setup = data;
    Network *network = setup->network;
    set_up(setup, &setup->error);
    for (;;) {
        sem_post(&network->answered);
        wait_for(&network->asked);
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        network->answer = fd < 0 ? -errno : fd;
    }
}

Network *network_new(uint32_t generation, int *net_tap_fd, int *control_tap_fd, GError **error)
{
    Network *network = g_new0(Network, 1);
    pthread_mutex_init(&network->turn, NULL);
    sem_init(&network->asked, 0, 0);
    sem_init(&network->answered, 0, 0);

    Setup setup = { network, generation, -1, -1, NULL };
    if (!thread_start(NULL, "network", inside_main, &setup, error)) {
        g_free(network);
        return NULL;
    }
    wait_for(&network->answered);
    *net_tap_fd = setup.net_tap_fd;
    *control_tap_fd = setup.control_tap_fd;
    if (!setup.error)
        return network;
    g_propagate_error(error, setup.error);
    return NULL;
}

static int socket_inside(Network *network)
{
    hold_lock(&network->turn);
    sem_post(&network->asked);
    wait_for(&network->answered);
    errno = network->answer < 0 ? -network->answer : 0;
    return MAX(network->answer, -1);
}

int network_dial_agent(Network *network, GError **error)
{
    auto_fd int fd = socket_inside(network);
    const int on = 1, buffer_bytes = CONTROL_BUFFER_BYTES;
    /* A reset on close reaches the agent even behind data that it is not reading. */
    const struct linger reset = { .l_onoff = 1, .l_linger = 0 };
    const struct sockaddr_in agent = {
        .sin_family = AF_INET,
        .sin_port = htons(GUEST_CONTROL_PORT),
        .sin_addr.s_addr = inet_addr(GUEST_CONTROL_ADDRESS),
    };
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes) < 0 ||
        (connect(fd, (const struct sockaddr *)&agent, sizeof agent) < 0 && errno != EINPROGRESS)) {
        fail_errno(error, "cannot dial the guest's agent");
        return -1;
    }
    return g_steal_fd(&fd);
}
