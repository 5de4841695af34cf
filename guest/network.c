#include "network.h"

#include "wire/guest.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MAX_LINK_INDEX 8
#define OWN_NAMESPACE "/proc/thread-self/ns/net"

typedef struct {
    const char *name, *value;
} Setting;

static const Setting CONTROL_SETTINGS[] = {
    { "ipv6/conf/control/disable_ipv6", "1" },
    { "ipv4/tcp_rmem", "4096 262144 524288" },
    { "ipv4/tcp_wmem", "4096 65536 262144" },
    { "ipv4/tcp_slow_start_after_idle", "0" },
    { "ipv4/tcp_no_metrics_save", "1" },
    { "ipv4/tcp_max_tw_buckets", "0" },
    { NULL },
};

static const Setting GUEST_SETTINGS[] = {
    { "ipv6/conf/eth0/disable_ipv6", "1" },
    { "ipv4/ping_group_range", "0 2147483647" },
    { "ipv4/ip_unprivileged_port_start", "0" },
    { NULL },
};

static bool apply_settings(const Setting *settings, Error *error)
{
    char path[PATH_MAX];
    for (const Setting *setting = settings; setting->name; setting++) {
        format_path(path, "/proc/sys/net/%s", setting->name);
        /* A kernel without IPv6 has nothing to turn off. */
        if (!write_setting(AT_FDCWD, path, "%s", setting->value) && errno != ENOENT)
            return fail_errno(error, "cannot set %s", path);
    }
    return true;
}

static void set_address(struct sockaddr *field, in_addr_t address)
{
    memcpy(field, &(struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = address }, sizeof *field);
}

static bool find_link(const char *mac, int *index, Error *error)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (*index = 1; *index <= MAX_LINK_INDEX; ++*index) {
        struct ifreq request = { .ifr_ifindex = *index };
        if (ioctl(fd, SIOCGIFNAME, &request) == 0 && ioctl(fd, SIOCGIFHWADDR, &request) == 0 &&
            memcmp(request.ifr_hwaddr.sa_data, ether_aton(mac), ETH_ALEN) == 0)
            return true;
    }
    return fail(error, ENODEV, "the machine has no NIC with the address %s", mac);
}

/* Puts the link that has this MAC in a namespace, under a new name. */
static bool place_link(const char *mac, int namespace_fd, const char *name, Error *error)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
        struct rtattr namespace_attribute;
        int namespace_fd;
        struct rtattr name_attribute;
        char name[IFNAMSIZ];
    } request = {
        .header = { sizeof request, RTM_SETLINK, NLM_F_REQUEST | NLM_F_ACK },
        .namespace_attribute = { RTA_LENGTH(sizeof(int)), IFLA_NET_NS_FD },
        .namespace_fd = namespace_fd,
        .name_attribute = { RTA_LENGTH(IFNAMSIZ), IFLA_IFNAME },
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;
    snprintf(request.name, sizeof request.name, "%s", name);
    if (!find_link(mac, &request.link.ifi_index, error))
        return false;
    auto_close int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd >= 0 && send(fd, &request, sizeof request, 0) > 0 && recv(fd, &reply, sizeof reply, 0) > 0)
        errno = -reply.result.error;
    return errno == 0 || fail_errno(error, "cannot set up the NIC %s", name);
}

static bool raise_link(const char *name, const char *address, int prefix, short flags, Error *error)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifreq local = { 0 };
    snprintf(local.ifr_name, sizeof local.ifr_name, "%s", name);
    struct ifreq mask = local, state = local;
    set_address(&local.ifr_addr, inet_addr(address));
    set_address(&mask.ifr_netmask, htonl(~0U << (32 - prefix)));
    state.ifr_flags = (short)(IFF_UP | flags);
    if (ioctl(fd, SIOCSIFADDR, &local) < 0 || ioctl(fd, SIOCSIFNETMASK, &mask) < 0 ||
        ioctl(fd, SIOCSIFFLAGS, &state) < 0)
        return fail_errno(error, "cannot bring up %s", name);
    return true;
}

static bool add_default_route(Error *error)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct rtentry route = { .rt_flags = RTF_UP | RTF_GATEWAY };
    set_address(&route.rt_dst, INADDR_ANY);
    set_address(&route.rt_genmask, INADDR_ANY);
    set_address(&route.rt_gateway, inet_addr(GUEST_GATEWAY_ADDRESS));
    return ioctl(fd, SIOCADDRT, &route) == 0 || fail_errno(error, "cannot add the default route");
}

static bool enter(int namespace_fd, Error *error)
{
    return setns(namespace_fd, CLONE_NEWNET) == 0 || fail_errno(error, "cannot enter a network namespace");
}

/* Connections inherit TCP_NODELAY. */
static bool listen_for_host(int *fd, Error *error)
{
    struct sockaddr_in address = { AF_INET, htons(GUEST_CONTROL_PORT), { inet_addr(GUEST_CONTROL_ADDRESS) } };
    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0 || setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(*fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(*fd, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen on the control NIC");
    return true;
}

int network_init(Error *error)
{
    auto_close int guest = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    auto_close int control = unshare(CLONE_NEWNET) < 0 ? -1 : open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);
    if (guest < 0 || control < 0) {
        error_set_errno(error, "cannot make the control NIC's network namespace");
        return -1;
    }

    auto_close int listener = -1;
    if (!enter(guest, error) || !place_link(GUEST_CONTROL_MAC, control, "control", error) ||
        !enter(control, error) || !apply_settings(CONTROL_SETTINGS, error) ||
        !raise_link("control", GUEST_CONTROL_ADDRESS, GUEST_CONTROL_PREFIX, IFF_NOARP, error) ||
        !listen_for_host(&listener, error))
        return -1;

    if (!enter(guest, error) || !place_link(GUEST_NET_MAC, guest, "eth0", error) ||
        !apply_settings(GUEST_SETTINGS, error) || !raise_link("lo", "127.0.0.1", 8, 0, error) ||
        !raise_link("eth0", GUEST_NET_ADDRESS, GUEST_NET_PREFIX, IFF_MULTICAST, error) ||
        !add_default_route(error))
        return -1;
    return steal_fd(&listener);
}
