#include "verify/island.h"

#include "base/fs.h"
#include "base/io.h"
#include "base/spawn.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define IP_NAMESPACE_FD 4
#define IP_TIMEOUT_MS (60 * MS_PER_SECOND)
#define THREADS_GONE_MS (5 * MS_PER_SECOND)

static const char near_commands[] = "link add name near type veth peer name far netns " ISLAND_PEER "\n"
                                    "link set dev lo up\n"
                                    "link set dev near up\n"
                                    "address add " ISLAND_NEAR_ADDRESS "/30 dev near\n"
                                    "route add " ISLAND_RANGE " via " ISLAND_FAR_ADDRESS "\n";
static const char far_commands[] = "link set dev lo up\n"
                                   "link set dev far up\n"
                                   "address add " ISLAND_FAR_ADDRESS "/30 dev far\n"
                                   "route add local " ISLAND_RANGE " dev lo\n";

static bool fail_namespace(const char *kind, GError **error)
{
    return fail(error, BERTH_ERROR_PRECONDITION,
                "cannot create a %s namespace: %s; `berth doctor` names the fix", kind, g_strerror(errno));
}

static bool write_own(const char *path, const char *text, GError **error)
{
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return (fd >= 0 && write(fd, text, strlen(text)) > 0) || fail_errno(error, "cannot write %s", path);
}

static bool enter_user_namespace(GError **error)
{
    g_autofree char *users = g_strdup_printf("%1$u %1$u 1", geteuid());
    g_autofree char *groups = g_strdup_printf("%1$u %1$u 1", getegid());
    /* A thread that has been joined takes a moment more to leave the process, and nothing signals that. */
    Ctx patience = ctx_with_timeout(ctx_background(), THREADS_GONE_MS);
    while (unshare(CLONE_NEWUSER) < 0)
        if (errno != EINVAL || !ctx_sleep(&patience, 1, NULL))
            return fail_namespace("user", error);
    return write_own("/proc/self/setgroups", "deny", error) &&
           write_own("/proc/self/uid_map", users, error) && write_own("/proc/self/gid_map", groups, error);
}

static bool enter_new_network(Island *island, int *fd, GError **error)
{
    if (unshare(CLONE_NEWNET) < 0) {
        if (errno != EPERM || island->borrowed_privilege)
            return fail_namespace("network", error);
        island->borrowed_privilege = true;
        if (!enter_user_namespace(error))
            return false;
        if (unshare(CLONE_NEWNET) < 0)
            return fail_namespace("network", error);
    }
    return (*fd = fs_open_read("/proc/thread-self/ns/net", error)) >= 0;
}

/* An exec takes a user namespace's capabilities from all but its user 0. */
static const char *enter_as_admin(void *unused)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    syscall(SYS_capget, &header, sets);
    sets[0].inheritable |= CAP_TO_MASK(CAP_NET_ADMIN);
    if (syscall(SYS_capset, &header, sets) < 0 ||
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_ADMIN, 0, 0) < 0)
        return "keep CAP_NET_ADMIN";
    return setns(IP_NAMESPACE_FD, CLONE_NEWNET) < 0 ? "enter the namespace" : NULL;
}

bool island_run_ip(int namespace_fd, int peer_fd, const char *commands, GError **error)
{
    g_autoptr(GBytes) script = g_bytes_new_static(commands, strlen(commands));
    auto_fd int input_fd = fs_sealed_copy("commands", script, error);
    auto_fd int output_fd = input_fd < 0 ? -1 : fs_memory_file("complaint", 0, error);
    SpawnSpec spec = {
        .argv = (const char *[]){ "ip", "-batch", "/proc/self/fd/0", NULL },
        .fds = (int[]){ input_fd, -1, output_fd, peer_fd, namespace_fd },
        .fd_count = 5,
        .hook = enter_as_admin,
    };
    g_auto(Child) child = CHILD_INIT;
    Ctx ctx = ctx_with_timeout(ctx_background(), IP_TIMEOUT_MS);
    int status;
    if (output_fd < 0 || !child_spawn(&child, &spec, error) || !child_wait(&child, &ctx, &status, error))
        return false;
    g_autoptr(GBytes) complaint = fs_read_fd(output_fd, MIB, error);
    if (!complaint || status == 0)
        return complaint;
    gsize size;
    const char *text = g_bytes_get_data(complaint, &size);
    g_autofree char *line = g_strndup(text ?: "", size);
    return fail(error, BERTH_ERROR_PRECONDITION,
                "`ip` cannot set up the mocks' network, which needs veth: %.*s", (int)strcspn(line, "\n"),
                line);
}

bool island_enter(Island *island, GError **error)
{
    g_autofree char *ip = program_find("ip");
    if (!ip)
        return fail(error, BERTH_ERROR_PRECONDITION, "the program `ip` is missing; install iproute2");
    return enter_new_network(island, &island->far_fd, error) &&
           enter_new_network(island, &island->near_fd, error) &&
           island_run_ip(island->near_fd, island->far_fd, near_commands, error) &&
           island_run_ip(island->far_fd, island->near_fd, far_commands, error);
}

int island_far_socket(const Island *island, int type, int protocol)
{
    if (setns(island->far_fd, CLONE_NEWNET) < 0)
        return -1;
    auto_fd int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    return setns(island->near_fd, CLONE_NEWNET) < 0 ? -1 : g_steal_fd(&fd);
}

bool island_settle(const Island *island, GError **error)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
    /* Root needs CAP_SETFCAP to be root in its keepers' namespaces too. */
    return !island->borrowed_privilege || geteuid() == 0 || syscall(SYS_capset, &header, none) == 0 ||
           fail_errno(error, "cannot give up capabilities");
}

void island_clear(Island *island)
{
    fd_close(&island->near_fd);
    fd_close(&island->far_fd);
}
