/* Firecracker sets itself up by names: it binds a path, and attaches to taps. And it maps a snapshot's memory
 * and reads the devices' rings in one request. A seccomp filter stops it at three system calls, and we take
 * part:
 *
 *   bind                         its socket is replaced by our listener
 *   TUNSETIFF                    its descriptor is replaced by the tap of that name
 *   KVM_SET_USER_MEMORY_REGION   tells where the memory is; at the last part, a snapshot's pages are written
 * in
 *
 * So it needs no writable directory, no /dev/net/tun and no network of its own, and a snapshot's clean pages
 * stay shared. All this is over before a guest runs. From then on those calls fail. */
#pragma once

#include "vmm/driver.h"

#include <linux/if_tun.h>
#include <linux/kvm.h>

#define FIRECRACKER_NET_TAP "net"
#define FIRECRACKER_CONTROL_TAP "control"

/* Owns its descriptors. */
typedef struct {
    int stops_fd; /* the filter's listener */
    int api_listener_fd, net_tap_fd, control_tap_fd;
    VmmFillFunc *fill; /* NULL to boot */
    void *fill_data;
} FirecrackerSetup;

#define FIRECRACKER_SETUP_INIT ((FirecrackerSetup){ -1, -1, -1, -1 })

/* For the head of its allow-list. */
#define FIRECRACKER_SETUP_STOPS                                                                              \
    { SYS_bind, SECCOMP_RET_USER_NOTIF }, SYSCALL_NOTIFY_IF(ioctl, ARG_IS(1, TUNSETIFF)),                    \
        SYSCALL_NOTIFY_IF(ioctl, ARG_IS(1, KVM_SET_USER_MEMORY_REGION))

/* These answer the stops: until it has its listener, and until `fd` is readable. They fail with CLOSED if the
 * VMM ends first. */
bool firecracker_setup_begin(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, GError **error);
bool firecracker_setup_serve(FirecrackerSetup *setup, Vmm *vmm, const Ctx *ctx, int fd, GError **error);
void firecracker_setup_clear(FirecrackerSetup *setup);
