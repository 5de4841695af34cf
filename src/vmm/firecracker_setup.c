#include "vmm/firecracker_setup.h"

#include "base/cleanup.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

typedef struct seccomp_notif Stop;

/* What the third argument points to. */
static bool read_argument(const Vmm *vmm, const Stop *stop, void *value, size_t size, GError **error)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process
    struct iovec local = { value, size }, remote = { (void *)(uintptr_t)stop->data.args[2], size };
    return process_vm_readv(vmm->process.pid, &local, 1, &remote, 1, 0) == (ssize_t)size ||
           fail(error, BERTH_ERROR_PROTOCOL, "cannot read the argument of Firecracker's system call");
}

/* Puts `fd` in the place of the call's first argument, and closes ours. */
static bool replace_descriptor(FirecrackerSetup *setup, const Stop *stop, int *fd, GError **error)
{
    if (!fd || *fd < 0)
        return fail(error, BERTH_ERROR_PROTOCOL,
                    "Firecracker asked for a socket or a tap that is not its own");
    auto_fd int given = g_steal_fd(fd);
    struct seccomp_notif_addfd request = { stop->id, SECCOMP_ADDFD_FLAG_SETFD, (uint32_t)given,
                                           (uint32_t)stop->data.args[0], O_CLOEXEC };
    return ioctl(setup->stops_fd, SECCOMP_IOCTL_NOTIF_ADDFD, &request) >= 0 ||
           fail_errno(error, "cannot pass Firecracker a descriptor");
}

static bool give_tap(FirecrackerSetup *setup, const Vmm *vmm, const Stop *stop, GError **error)
{
    char name[IFNAMSIZ + 1] = "";
    if (!read_argument(vmm, stop, name, IFNAMSIZ, error))
        return false;
    int *tap_fd = g_str_equal(name, FIRECRACKER_NET_TAP)       ? &setup->net_tap_fd
                  : g_str_equal(name, FIRECRACKER_CONTROL_TAP) ? &setup->control_tap_fd
                                                               : NULL;
    return replace_descriptor(setup, stop, tap_fd, error);
}

/* The parts come in the image's order. */
static bool note_memory(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, const Stop *stop, GError **error)
{
    struct kvm_userspace_memory_region part;
    if (!read_argument(vmm, stop, &part, sizeof part, error) ||
        !guest_memory_add_part(&vmm->memory, part.userspace_addr, part.memory_size, error))
        return false;
    if (!setup->fill || !guest_memory_is_whole(&vmm->memory))
        return true;
    VmmFillFunc *fill = setup->fill;
    setup->fill = NULL;
    return fill(setup->fill_data, ctx, error);
}

static bool answer_stop(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, GError **error)
{
    /* ENOENT says that the caller has been killed, which the next wait will show. */
    Stop stop = { 0 };
    if (ioctl(setup->stops_fd, SECCOMP_IOCTL_NOTIF_RECV, &stop) < 0)
        return errno == ENOENT || fail_errno(error, "cannot receive Firecracker's system call");

    struct seccomp_notif_resp response = { .id = stop.id };
    bool done;
    if (stop.data.nr == SYS_bind) {
        done = replace_descriptor(setup, &stop, &setup->api_listener_fd, error);
    } else if ((uint32_t)stop.data.args[1] == TUNSETIFF) {
        done = give_tap(setup, vmm, &stop, error);
    } else {
        done = note_memory(setup, vmm, ctx, &stop, error);
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    }
    return done && (ioctl(setup->stops_fd, SECCOMP_IOCTL_NOTIF_SEND, &response) == 0 || errno == ENOENT ||
                    fail_errno(error, "cannot answer Firecracker's system call"));
}

static bool serve_once(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, int fd, bool *readable,
                       GError **error)
{
    struct pollfd fds[] = { { fd, POLLIN }, { setup->stops_fd, POLLIN }, { vmm->process.pidfd, POLLIN } };
    if (!ctx_poll(ctx, fds, G_N_ELEMENTS(fds), error))
        return false;
    *readable = fds[0].revents != 0;
    return *readable || (fds[1].revents & POLLIN ? answer_stop(setup, vmm, ctx, error)
                                                 : fail(error, BERTH_ERROR_CLOSED, "Firecracker has ended"));
}

bool firecracker_setup_begin(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, GError **error)
{
    for (bool unused; setup->api_listener_fd >= 0;)
        if (!serve_once(setup, vmm, ctx, -1, &unused, error))
            return false;
    return true;
}

bool firecracker_setup_serve(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, int fd, GError **error)
{
    for (bool readable = false; !readable;)
        if (!serve_once(setup, vmm, ctx, fd, &readable, error))
            return false;
    return true;
}

void firecracker_setup_clear(FirecrackerSetup *setup)
{
    fd_close(&setup->stops_fd);
    fd_close(&setup->api_listener_fd);
    fd_close(&setup->net_tap_fd);
    fd_close(&setup->control_tap_fd);
}
