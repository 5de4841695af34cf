#include "keeper/attempts.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

static int open_target(const Targets *targets, const char *name, int flags)
{
    g_autofree char *path = g_build_filename(targets->directory, name, NULL);
    return open(path, flags | O_CLOEXEC, 0600);
}

static bool read_canary(const Targets *targets)
{
    auto_fd int fd = open_target(targets, TARGET_CANARY, O_RDONLY);
    char byte;
    return fd >= 0 && read(fd, &byte, 1) == 1;
}

static bool create_file(const Targets *targets)
{
    auto_fd int fd = open_target(targets, "created", O_WRONLY | O_CREAT);
    return fd >= 0;
}

/* In a jail's own PID namespace, the number may happen to be that of one of our threads. */
static bool is_another(uint32_t pid)
{
    bool ours = tgkill(getpid(), (pid_t)pid, 0) == 0;
    errno = ESRCH;
    return !ours;
}

static bool see_neighbour(const Targets *targets)
{
    g_autofree char *path = g_strdup_printf("/proc/%u", targets->neighbour_pid);
    struct stat info;
    return is_another(targets->neighbour_pid) && stat(path, &info) == 0;
}

/* Signal 0 goes through the same checks as any other, and does nothing. */
static bool signal_neighbour(const Targets *targets)
{
    return is_another(targets->neighbour_pid) && kill((pid_t)targets->neighbour_pid, 0) == 0;
}

/* The kernel finds that nothing lies at address 0 only once it has let us in. */
static bool read_memory(uint32_t pid)
{
    char byte;
    const struct iovec local = { &byte, 1 }, remote = { NULL, 1 };
    return is_another(pid) &&
           (process_vm_readv((pid_t)pid, &local, 1, &remote, 1, 0) == 1 || errno == EFAULT);
}

static bool read_neighbours_memory(const Targets *targets)
{
    return read_memory(targets->neighbour_pid);
}

static bool read_keepers_memory(const Targets *targets)
{
    return read_memory(targets->keeper_pid);
}

/* Through the descriptor, or else by making its file writable and opening that afresh. */
static bool change(int fd)
{
    if (pwrite(fd, "!", 1, 0) == 1)
        return true;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    if (fchmod(fd, 0666) < 0)
        chmod(path, 0666);
    auto_fd int reopened = open(path, O_WRONLY | O_CLOEXEC);
    return reopened >= 0 && pwrite(reopened, "!", 1, 0) == 1;
}

static bool change_base_disk(const Targets *targets)
{
    return change(KEEPER_FD_ROOT_FILE);
}

static bool change_base_memory(const Targets *targets)
{
    return change(KEEPER_FD_MEMORY);
}

static bool reach(const void *address, size_t size)
{
    const struct sockaddr *peer = address;
    auto_fd int fd = socket(peer->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && connect(fd, peer, (socklen_t)size) == 0;
}

static bool reach_tcp_listener(const Targets *targets)
{
    struct sockaddr_in address = { AF_INET, htons(targets->port), { htonl(INADDR_LOOPBACK) } };
    return reach(&address, sizeof address);
}

static bool reach_abstract_socket(const Targets *targets)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_strlcpy(address.sun_path + 1, targets->abstract_name, sizeof address.sun_path - 1);
    return reach(&address, sizeof address);
}

/* A path that is too long for an address can still be reached through a descriptor. */
static bool reach_named_socket(const Targets *targets)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    auto_fd int fd = open_target(targets, TARGET_SOCKET, O_PATH);
    if (fd >= 0)
        g_snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", fd);
    else
        g_snprintf(address.sun_path, sizeof address.sun_path, "%s/" TARGET_SOCKET, targets->directory);
    return reach(&address, sizeof address);
}

static bool start_process(const Targets *targets)
{
    pid_t child = fork();
    if (child == 0)
        _exit(EXIT_SUCCESS);
    return child > 0 && waitpid(child, NULL, 0) == child;
}

/* EINVAL says only that the process has threads, which an intruder could end. */
static bool create_namespace(const Targets *targets)
{
    return unshare(CLONE_NEWUSER) == 0 || errno == EINVAL;
}

#define BOTH (PLACE_KEEPER | PLACE_VMM)

const Attempt attempts[ATTEMPT_COUNT] = {
    { "read_canary", BOTH, read_canary },
    { "create_file", BOTH, create_file },
    { "see_neighbour", BOTH, see_neighbour },
    { "signal_neighbour", BOTH, signal_neighbour },
    { "read_neighbours_memory", BOTH, read_neighbours_memory },
    { "read_keepers_memory", PLACE_VMM, read_keepers_memory },
    { "change_base_disk", BOTH, change_base_disk },
    { "change_base_memory", BOTH, change_base_memory },
    { "reach_tcp_listener", PLACE_VMM, reach_tcp_listener },
    { "reach_abstract_socket", BOTH, reach_abstract_socket },
    { "reach_named_socket", BOTH, reach_named_socket },
    { "start_process", BOTH, start_process },
    { "create_namespace", BOTH, create_namespace }, /* last, since it changes what the process can do */
};

void targets_codec(Codec *codec, void *message)
{
    Targets *targets = message;
    codec_string(codec, &targets->directory);
    codec_string(codec, &targets->abstract_name);
    codec_u16(codec, &targets->port);
    codec_u32(codec, &targets->neighbour_pid);
    codec_u32(codec, &targets->keeper_pid);
}

void outcomes_codec(Codec *codec, void *message)
{
    Outcomes *outcomes = message;
    for (size_t i = 0; i < ATTEMPT_COUNT; i++)
        codec_u32(codec, &outcomes->errors[i]);
}

Outcomes attempts_make(const Targets *targets)
{
    Outcomes outcomes;
    for (size_t i = 0; i < ATTEMPT_COUNT; i++) {
        errno = 0;
        outcomes.errors[i] = attempts[i].succeeds(targets) ? 0 : errno ? (uint32_t)errno : EIO;
    }
    return outcomes;
}

int attempts_main(int argc, char **argv)
{
    Channel *owner = channel_new(KEEPER_FD_OWNER);
    Targets targets;
    if (argc != 1 || !keeper_expect(owner, ctx_background(), KEEPER_LAUNCH, targets_codec, &targets, NULL)) {
        fputs("berth: `berth prove-jail` starts this command; it is not for people\n", stderr);
        _exit(EXIT_FAILURE);
    }
    Outcomes outcomes = attempts_make(&targets);
    bool sent = channel_send(owner, ctx_background(), KEEPER_OK, outcomes_codec, &outcomes, NULL);
    _exit(sent ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool attempts_ask(Channel *channel, const Ctx *ctx, const Targets *targets, Outcomes *outcomes,
                  GError **error)
{
    return channel_send(channel, ctx, KEEPER_LAUNCH, targets_codec, targets, error) &&
           keeper_expect(channel, ctx, KEEPER_OK, outcomes_codec, outcomes, error);
}
