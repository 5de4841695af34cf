#include "vmm/host.h"

#include "base/cleanup.h"
#include "vmm/cpu.h"
#include "vmm/driver.h"

#include <fcntl.h>
#include <string.h>

/* Why KVM is out of the question, or NULL. */
static char *kvm_obstacle(const VmmSettings *settings)
{
    if (settings->accel == ACCEL_EMULATED)
        return g_strdup("[vmm] accel asks for emulation");
    if (!cpu_has_virtualization())
        return g_strdup(
            "the CPU offers neither VT-x nor AMD-V; turn on virtualization in the firmware, or nested "
            "virtualization in the cloud");
    auto_fd int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (fd >= 0)
        return NULL;
    return g_strdup_printf("cannot open /dev/kvm: %s; %s", g_strerror(errno),
                           errno == EACCES ? "join the group `kvm` and log in again"
                                           : "load the module kvm_intel or kvm_amd");
}

static VmmHost *find_with(const VmmDriver *driver, const char *path, const Ctx *ctx, GError **error)
{
    g_autoptr(VmmHost) host = g_new0(VmmHost, 1);
    host->name = g_strdup(driver->name);
    return driver->find(host, path, ctx, error) ? g_steal_pointer(&host) : NULL;
}

static VmmHost *find_qemu(const VmmSettings *settings, const char *no_kvm, const Ctx *ctx, GError **error)
{
    VmmHost *host = find_with(&qemu_driver, settings->qemu, ctx, error);
    if (!host || no_kvm)
        return host;
    if (settings->accel == ACCEL_AUTO && settings->require == VMM_REQUIRE_ANY)
        host->weaker = vmm_host_copy(host);
    host->accelerated = true;
    return host;
}

static bool check_fuse(GError **error)
{
    auto_fd int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    return fd >= 0 ||
           fail(error, BERTH_ERROR_PRECONDITION, "Firecracker's disks need /dev/fuse: %s; %s",
                g_strerror(errno),
                errno == EACCES ? "run `sudo chmod 666 /dev/fuse`, which is its usual mode"
                                : "run `sudo modprobe fuse`, or give a container `--device /dev/fuse`");
}

/* Sets `found`, or else `lack` unless it is turned off. False if the settings forbid doing without it. */
static bool find_firecracker(const VmmSettings *settings, const char *no_kvm, const Ctx *ctx, VmmHost **found,
                             GError **lack, GError **error)
{
    bool required = settings->require == VMM_REQUIRE_FIRECRACKER;
    if (g_strcmp0(settings->firecracker, "off") == 0)
        return !required ||
               fail(error, BERTH_ERROR_PRECONDITION,
                    "[vmm] require asks for Firecracker, and [vmm] firecracker is off; change one");
    g_autoptr(VmmHost) host = find_with(&firecracker_driver, settings->firecracker, ctx, lack);
    if (host && !no_kvm && check_fuse(lack))
        *found = g_steal_pointer(&host);
    bool misnamed = !*found && !host && settings->firecracker;
    return *found || !(required || misnamed) || fail_with(error, *lack);
}

static char *explain_mode(const char *no_kvm, const GError *no_firecracker)
{
    if (!no_kvm)
        return no_firecracker ? g_strdup(no_firecracker->message) : NULL;
    return g_strconcat("KVM is not in use because ", no_kvm,
                       no_firecracker ? ". With KVM, Firecracker is best. " : NULL,
                       no_firecracker ? no_firecracker->message : NULL, NULL);
}

VmmHost *vmm_host_find(const VmmSettings *settings, const Ctx *ctx, GError **error)
{
    g_autofree char *no_kvm = kvm_obstacle(settings);
    if (no_kvm && (settings->require != VMM_REQUIRE_ANY || settings->accel == ACCEL_KVM))
        return fail_null(error, BERTH_ERROR_PRECONDITION, "[vmm] %s needs KVM, but %s",
                         settings->accel == ACCEL_KVM ? "accel" : "require", no_kvm);
    g_autoptr(VmmHost) best = NULL;
    g_autoptr(GError) no_firecracker = NULL;
    if (!find_firecracker(settings, no_kvm, ctx, &best, &no_firecracker, error))
        return NULL;

    bool needs_qemu = !best || settings->qemu;
    VmmHost *qemu = find_qemu(settings, no_kvm, ctx, needs_qemu ? error : NULL);
    if (!qemu)
        return needs_qemu ? NULL : g_steal_pointer(&best);
    if (!best) {
        qemu->mode_note = explain_mode(no_kvm, no_firecracker);
        return qemu;
    }
    if (settings->require == VMM_REQUIRE_FIRECRACKER)
        vmm_host_free(qemu);
    else
        best->weaker = qemu;
    return g_steal_pointer(&best);
}

VmmHost *vmm_host_copy(const VmmHost *host)
{
    VmmHost *first = NULL;
    for (VmmHost **link = &first; host; host = host->weaker) {
        VmmHost *copy = *link = g_memdup2(host, sizeof *host);
        copy->name = g_strdup(host->name);
        copy->program = g_strdup(host->program);
        copy->version = g_strdup(host->version);
        copy->mode_note = g_strdup(host->mode_note);
        link = &copy->weaker;
    }
    return first;
}

void vmm_host_free(VmmHost *host)
{
    for (VmmHost *next; host; host = next) {
        next = host->weaker;
        g_free(host->name);
        g_free(host->program);
        g_free(host->version);
        g_free(host->mode_note);
        g_free(host);
    }
}

char *vmm_host_fingerprint(const VmmHost *host)
{
    /* An emulated guest reads the host's time-stamp counter, and learns its rate once, at boot. */
    g_autofree char *cpu = host->accelerated ? cpu_model() : g_strdup_printf("%u MHz", cpu_tsc_nominal_mhz());
    /* A patch release, such as a distribution's security update, loads what its series saved. */
    const char *dot = strchr(host->version, '.');
    int series_length = dot ? (int)(dot + 1 + strcspn(dot + 1, ".") - host->version) : INT_MAX;
    return g_strdup_printf("%s %.*s, %s, %s", host->name, series_length, host->version,
                           host->accelerated ? "KVM" : "emulated", cpu);
}

const VmmHost *vmm_host_preferred(const VmmHost *best, const char *name)
{
    for (const VmmHost *host = best; host && host->accelerated; host = host->weaker)
        if (g_strcmp0(host->name, name) == 0)
            return host;
    return best;
}

const VmmHost *vmm_host_for(const VmmHost *best, const char *fingerprint)
{
    for (const VmmHost *host = best; host; host = host->weaker) {
        g_autofree char *own = vmm_host_fingerprint(host);
        if (g_str_equal(own, fingerprint))
            return host;
    }
    return best;
}
