/* Usage: make-taps boot|restore [PROGRAM ARGUMENT...]
 *
 * Makes a network namespace that holds a guest's two taps and no rules. Sends the taps, and then a TCP socket
 * of that namespace, over the Unix socket on standard input. The namespace lasts as long as they do.
 *
 * With a program, which opens the taps by their names, it sends only the socket. Then it waits for a byte on
 * standard input, and becomes that program.
 *
 * This is not done in Python because, where AppArmor restricts user namespaces, only the programs of the
 * build directory may create one. */
#include "base/cleanup.h"
#include "vmm/firecracker_setup.h"
#include "wire/channel.h"
#include "wire/guest.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/ether.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

/* As in the jail. Firecracker starts by growing its table of descriptors to the limit. */
#define FILES_MAX 1024

/* With no channel the tap stays in the namespace. */
static bool make_tap(Channel *out, const char *name, const char *mac, in_addr_t address, unsigned prefix,
                     short flags, GError **error)
{
    auto_fd int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    struct ifreq made = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
    g_strlcpy(made.ifr_name, name, sizeof made.ifr_name);
    if (tap < 0 || ioctl(tap, TUNSETIFF, &made) < 0)
        return fail_errno(error, "cannot make a tap with /dev/net/tun");

    struct ifreq hardware = made, local = made, mask = made, up = made;
    hardware.ifr_hwaddr.sa_family = ARPHRD_ETHER;
    ether_aton_r(mac, (struct ether_addr *)hardware.ifr_hwaddr.sa_data);
    *(struct sockaddr_in *)&local.ifr_addr = (struct sockaddr_in){ AF_INET, 0, { address } };
    *(struct sockaddr_in *)&mask.ifr_addr =
        (struct sockaddr_in){ AF_INET, 0, { htonl(~0U << (32 - prefix)) } };
    up.ifr_flags = (short)(IFF_UP | flags);
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFHWADDR, &hardware) < 0 || ioctl(fd, SIOCSIFADDR, &local) < 0 ||
        ioctl(fd, SIOCSIFNETMASK, &mask) < 0 || ioctl(fd, SIOCSIFFLAGS, &up) < 0)
        return fail_errno(error, "cannot set up %s", made.ifr_name);
    if (!out)
        return ioctl(tap, TUNSETPERSIST, 1) == 0 || fail_errno(error, "cannot keep %s", name);
    return channel_send_fd(out, ctx_background(), GUEST_OK, tap, error);
}

static bool write_setting(const char *path, const char *value)
{
    auto_fd int fd = open(path, O_WRONLY);
    return fd >= 0 && write(fd, value, strlen(value)) >= 0;
}

static bool make_taps(bool restore, bool send_taps, GError **error)
{
    /* As user 0 of the namespace, the program may attach to the taps. */
    g_autofree char *map = g_strdup_printf("0 %u 1", geteuid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) < 0 || !write_setting("/proc/self/uid_map", map))
        return fail_errno(error, "cannot create a network namespace");
    /* Left on, it would wake the guest with solicitations. The host may lack it, or forbid the change. */
    write_setting("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");

    /* A restored guest remembers the connection that it had when it was frozen, so call from elsewhere. */
    in_addr_t caller = htonl(ntohl(inet_addr(GUEST_CONTROL_ADDRESS)) + (restore ? 2 : 1));
    g_autoptr(Channel) out = channel_new(dup(STDIN_FILENO));
    Channel *taps_out = send_taps ? out : NULL;
    auto_fd int fd = socket(AF_INET, SOCK_STREAM, 0);
    return (fd >= 0 || fail_errno(error, "socket")) &&
           make_tap(taps_out, FIRECRACKER_NET_TAP, GUEST_GATEWAY_MAC, inet_addr(GUEST_GATEWAY_ADDRESS),
                    GUEST_NET_PREFIX, 0, error) &&
           make_tap(taps_out, FIRECRACKER_CONTROL_TAP, GUEST_CONTROL_MAC, caller, GUEST_CONTROL_PREFIX,
                    IFF_NOARP, error) &&
           channel_send_fd(out, ctx_background(), GUEST_OK, fd, error);
}

static bool become(char **argv, GError **error)
{
    char byte;
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FILES_MAX, FILES_MAX }) == 0 &&
        read(STDIN_FILENO, &byte, 1) == 1 && close(STDIN_FILENO) == 0 &&
        open("/dev/null", O_RDONLY) == STDIN_FILENO)
        execv(argv[0], argv);
    return fail_errno(error, "cannot start %s", argv[0]);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    if (argc >= 2 && make_taps(g_str_equal(argv[1], "restore"), argc == 2, &error) &&
        (argc == 2 || become(argv + 2, &error)))
        return 0;
    g_printerr("%s\n", error ? error->message : "usage: make-taps boot|restore [PROGRAM ARGUMENT...]");
    return 1;
}
